"""The only code that reads private rows. Each kind of job is one package here."""
