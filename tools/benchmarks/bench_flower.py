"""Flower over gRPC, through the start_server / start_client API."""

import os
import socket
import tempfile
import time

import flwr
import numpy as np
from common import HOST, child, main, repeats, report

PORT = 18330
ADDRESS = f"{HOST}:{PORT}"


class Client(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1, {}


class TimedFedAvg(flwr.server.strategy.FedAvg):
    def __init__(self, weights):
        initial = flwr.common.ndarrays_to_parameters(weights)
        super().__init__(fraction_evaluate=0, accept_failures=False, initial_parameters=initial)
        self.ends, self.latest = [], None

    def aggregate_fit(self, server_round, results, failures):
        assert (len(results), failures) == (2, [])
        self.latest, metrics = super().aggregate_fit(server_round, results, failures)
        self.ends.append(time.perf_counter())
        return self.latest, metrics


def serve():
    """A federated client: wait for the server's port, then join."""
    print("ready")
    for _ in range(300):
        with socket.socket() as probe:
            if probe.connect_ex((HOST, PORT)) == 0:
                break
        time.sleep(0.1)
    flwr.client.start_client(server_address=ADDRESS, client=Client().to_client(), insecure=True)


def w5():
    weights = [np.random.randn(1000, 1000).astype(np.float32) for _ in range(10)]
    strategy = TimedFedAvg(weights)
    config = flwr.server.ServerConfig(num_rounds=repeats(10) + 1, round_timeout=30)
    with tempfile.TemporaryDirectory() as home:
        os.environ["FLWR_HOME"] = home
        with child(), child():
            flwr.server.start_server(server_address=ADDRESS, config=config, strategy=strategy)
    assert np.allclose(flwr.common.parameters_to_ndarrays(strategy.latest), weights)
    report("flower", "W5", np.diff(strategy.ends).tolist(), "s")


if __name__ == "__main__":
    main({"W5": w5}, serve)
