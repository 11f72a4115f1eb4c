"""A sweep beside a job that uses no GPU."""

import sys

RECEIVER = """
import socket
with socket.create_server(("", 7000)) as server:
    print("listening", flush=True)
    connection, _ = server.accept()
    while connection.recv(1 << 20):
        pass
"""
SENDER = """
import socket, sys
with socket.create_connection((sys.argv[1], 7000)) as connection:
    print("connected", flush=True)
    while True:
        connection.sendall(bytes(1 << 20))
"""


def test_nodes_whose_links_carry_a_job_get_no_load(lab):
    lab.cluster(4).start()
    for node in lab.nodes:
        lab.shape(node, "eth0", "500mbit")
    receiver = lab.popen([sys.executable, "-c", RECEIVER], node="n1")
    receiver.stdout.readline()
    sender = lab.popen([sys.executable, "-c", SENDER, lab.addresses["n1"]], node="n2")
    sender.stdout.readline()

    outcome = lab.preflight("--transfer-seconds", "0.2", verb="sweep")

    assert (outcome.alarms, sender.poll()) == ([], None)
    transfers = outcome.report["networks"][0]["transfers"]
    assert {node for transfer in transfers for node in (transfer["source"], transfer["target"])} == {"n3", "n4"}
    # The first were left alone, and the others have no third node to be compared with.
    assert sorted(found["nodes"] for found in outcome.report["findings"]) == [["n1", "n2"], ["n3", "n4"]]
