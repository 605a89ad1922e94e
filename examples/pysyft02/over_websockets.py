"""A worker in another process, across a WebSocket."""

import multiprocessing
import socket
import time

import torch

import syftnode as sy


def serve(port):
    readings = [torch.tensor(values).tag("#readings") for values in ([1.0, 2.0], [4.0])]
    sy.WebsocketServerWorker(id="ward", host="localhost", port=port, hook=hook, data=readings).start()


def connect(port):
    for _ in range(600):
        try:
            return sy.WebsocketClientWorker(id="ward", host="localhost", port=port, hook=hook)
        except ConnectionError:
            time.sleep(0.1)
    raise TimeoutError("the server did not start")


hook = sy.TorchHook(torch)

if __name__ == "__main__":
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = multiprocessing.Process(target=serve, args=(port,))
    server.start()
    try:
        ward = connect(port)
        assert sorted(each.sum().get().item() for each in ward.search("#readings")) == [3, 4]
        ward.clear_objects_remote()
        x = torch.tensor([1.0, 2.0]).send(ward)
        assert ward.objects_count_remote() == 1
        assert (x * 3).get().tolist() == [3, 6]
        del x
        ward.close()
    finally:
        server.terminate()
        server.join()
