#!/bin/sh
# Slurm's Prolog, Epilog or HealthCheckProgram: drain this node if it has a proven fault.

# slurmd gives its scripts no PATH. This one must hold preflight, scontrol and sinfo.
export PATH=/opt/preflight/bin:/usr/local/bin:/usr/bin:/bin
# Set these to what each node has, so that a card which has vanished is noticed.
GPUS=0
RDMA_PORTS=0

first_line=$(preflight node --gpus "$GPUS" --rdma-ports "$RDMA_PORTS" | head -n 1)
case $first_line in
    FAIL:*) ;;
    *) exit 0 ;;  # also when preflight is not installed, or cannot start
esac

case $(sinfo --noheader --nodes "$SLURMD_NODENAME" --format %T) in
    *drain*) ;;  # keep the reason that it has
    *) scontrol update nodename="$SLURMD_NODENAME" state=drain reason="preflight: ${first_line#FAIL: }" ;;
esac
exit 1
