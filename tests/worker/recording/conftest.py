from tests.hospital import hospital, ward  # noqa: F401
