"""Runs a two-CPU Ray node on loopback: prints its address, and stops when standard input closes."""

import sys

from ray.cluster_utils import Cluster

from tst_search.distributed.ray_runtime import restrict_to_loopback

if __name__ == "__main__":
    with restrict_to_loopback():
        cluster = Cluster()  # it shuts down at exit
        cluster.add_node(num_cpus=2, memory=64e9, node_ip_address="127.0.0.1")
        print(cluster.address, flush=True)
        sys.stdin.read()
