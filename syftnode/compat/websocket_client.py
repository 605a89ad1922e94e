"""A connection that is named by host and port, as PySyft 0.2's programs name theirs."""

from typing import Any

from syftnode.client.remote import RemoteWorker


class WebsocketClientWorker(RemoteWorker):
    """A node that asks for a token takes the rest of its link after the port: `port="8765/?token=..."`."""

    def __init__(
        self,
        hook: Any = None,
        host: str = "127.0.0.1",
        port: int | str = 8765,
        secure: bool = False,
        id: str | int | None = None,
        is_client_worker: bool = False,
        log_msgs: bool = False,
        verbose: bool = False,
        *,
        timeout: float | None = None,
    ) -> None:
        address = f"[{host}]" if ":" in host and not host.startswith("[") else host
        link = f"{'wss' if secure else 'ws'}://{address}:{port}"
        super().__init__(link, verbose=verbose or log_msgs, timeout=timeout or 30)
        if id is not None:
            self.id = str(id)

    objects_count_remote = tensors_count_remote = RemoteWorker.objects_count
    clear_objects_remote = RemoteWorker.clear_objects
