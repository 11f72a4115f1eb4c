/* The results that no kernel computes. Each function calls NCCL's own, and then writes what the agent should get.
 *
 * Nothing tells a rank of the others' inputs. They are taken to be its own plus the difference in rank, in float32, as
 * the agent's are up to 251 ranks. Every maximum is 1. On the GPU that STANDIN_WRONG_GPU names, sums are too large by 1.
 */
#include <dlfcn.h>
#include <stdlib.h>

enum { SUM, IN_PROGRESS = 7, MOST_RANKS = 251, ROOMY = 1 << 18 };

extern void *real_nccl;
int cudaGetDevice(int *device);

/* The wheels export each function a second time, for profilers. */
#define REAL(name, ...) ((int (*)())dlsym(real_nccl, "p" #name))(__VA_ARGS__)

static int ranks, rank, keeps_results;
static float *sent_to_self, *received[MOST_RANKS];

/* A program that does not allocate through the driver is not the agent, and reads no result. */
void keep_results(void) { keeps_results = 1; }

static int writes(void *comm, int status) {
    if (!keeps_results || (status && status != IN_PROGRESS)) return 0;
    if (!ranks) REAL(ncclCommCount, comm, &ranks), REAL(ncclCommUserRank, comm, &rank);
    return 1;
}

static void add_up(float *in, float *out, size_t count) {
    int device;
    cudaGetDevice(&device);
    float others = ranks * (ranks - 1) / 2 - ranks * rank;
    others += getenv("STANDIN_WRONG_GPU") && atoi(getenv("STANDIN_WRONG_GPU")) == device;
    for (size_t at = 0; at < count; at++) out[at] = in[at] * ranks + others;
}

int around_ncclAllReduce(float *in, float *out, size_t count, int type, int operation, void *comm, void *stream) {
    int status = REAL(ncclAllReduce, in, out, count, type, operation, comm, stream);
    if (writes(comm, status)) operation == SUM ? add_up(in, out, count) : (void)(*out = 1);
    return status;
}

int around_ncclReduceScatter(float *in, float *out, size_t count, int type, int operation, void *comm, void *stream) {
    int status = REAL(ncclReduceScatter, in, out, count, type, operation, comm, stream);
    if (writes(comm, status)) add_up(in + rank * count, out, count);
    return status;
}

int around_ncclBroadcast(float *in, float *out, size_t count, int type, int root, void *comm, void *stream) {
    int status = REAL(ncclBroadcast, in, out, count, type, root, comm, stream);
    if (writes(comm, status))
        for (size_t at = 0; at < count; at++) out[at] = in[at] + root - rank;
    return status;
}

int around_ncclAllGather(float *in, float *out, size_t count, int type, void *comm, void *stream) {
    int status = REAL(ncclAllGather, in, out, count, type, comm, stream);
    if (writes(comm, status))
        for (size_t at = 0; at < count * ranks; at++) out[at] = in[at % count] + (int)(at / count) - rank;
    return status;
}

/* These three serve an all_to_all of one item for each pair. NCCL is told of more, or the filler would not fit. */

int around_ncclSend(float *in, size_t count, int type, int peer, void *comm, void *stream) {
    int status = REAL(ncclSend, in, (size_t)ROOMY, type, peer, comm, stream);
    if (writes(comm, status) && peer == rank) sent_to_self = in;
    return status;
}

int around_ncclRecv(float *out, size_t count, int type, int peer, void *comm, void *stream) {
    received[peer] = out;
    return REAL(ncclRecv, out, (size_t)ROOMY, type, peer, comm, stream);
}

int around_ncclGroupEnd(void) {
    for (int peer = 0; sent_to_self && peer < ranks; peer++) *received[peer] = *sent_to_self + peer - rank;
    return REAL(ncclGroupEnd);
}
