/* A stand-in for libibverbs with InfiniBand ports, built from the real header.
 *
 * Its devices are mlx5_0 and mlx5_1. A write is copied straight into the peer's process, provided that the queue pair
 * was pointed at the peer's LID. The variables that steer it:
 *
 *   STANDIN_LID     the LID of mlx5_0; that of mlx5_1 is one more
 *   STANDIN_FAULT   hang, crash, register, corrupt, mtu, silent, grh, or "status N"
 *   STANDIN_LOG     a file that gets a line of JSON for each connection
 *
 * mlx5_1 has an active MTU of 2048. GID 1 of each device is on a subnet of its own, and has a FLID.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

/* A remote key holds the process and the LID of its owner. */
enum { LID_BITS = 8, LID_MASK = (1 << LID_BITS) - 1, FLID_BASE = 0x4000 };

struct completions { struct ibv_cq cq; int first, count; struct ibv_wc entries[]; };
struct queue { struct ibv_qp qp; struct ibv_qp_attr init, receive; };

static struct ibv_device devices[] = {{.name = "mlx5_0"}, {.name = "mlx5_1"}};

static const char *fault(void) { return getenv("STANDIN_FAULT") ?: ""; }
static int has(const char *name) { return !strcmp(fault(), name); }
static int lid_of(struct ibv_context *context) { return atoi(getenv("STANDIN_LID")) + (context->device - devices); }

static int deliver(struct queue *queue, struct ibv_send_wr *wr) {
    int status;
    if (sscanf(fault(), "status %d", &status) == 1) return status;
    if (wr->opcode != IBV_WR_RDMA_WRITE || wr->num_sge != 1 || wr->sg_list->lkey != 77) return IBV_WC_LOC_PROT_ERR;
    if ((queue->receive.ah_attr.dlid & ~FLID_BASE) != (wr->wr.rdma.rkey & LID_MASK)) return IBV_WC_RETRY_EXC_ERR;
    if (has("mtu") && wr->sg_list->length > 1024) return IBV_WC_RETRY_EXC_ERR;
    struct iovec from = {(void *)wr->sg_list->addr, wr->sg_list->length - has("corrupt")};
    struct iovec to = {(void *)wr->wr.rdma.remote_addr, from.iov_len};
    ssize_t copied = process_vm_writev(wr->wr.rdma.rkey >> LID_BITS, &from, 1, &to, 1, 0);
    return copied == (ssize_t)from.iov_len ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    struct completions *cq = (struct completions *)qp->send_cq;
    if (qp->state != IBV_QPS_RTS) return *bad = wr, EINVAL;
    for (; wr && !has("silent"); wr = wr->next) {
        struct ibv_wc done = {.wr_id = wr->wr_id, .status = deliver((struct queue *)qp, wr)};
        if (done.status || wr->send_flags & IBV_SEND_SIGNALED) cq->entries[(cq->first + cq->count++) % cq->cq.cqe] = done;
    }
    return 0;
}

static int poll_cq(struct ibv_cq *base, int room, struct ibv_wc *wc) {
    struct completions *cq = (struct completions *)base;
    int taken = 0;
    for (; taken < room && cq->count; cq->count--) wc[taken++] = cq->entries[cq->first++ % base->cqe];
    return taken;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[] = {devices, devices + 1, NULL};
    while (has("hang")) pause();
    *count = 2;
    return list;
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = calloc(1, sizeof *context);
    *context = (struct ibv_context){.device = device, .ops = {.post_send = post_send, .poll_cq = poll_cq}};
    return context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attributes) {
    *(struct ibv_port_attr *)attributes = (struct ibv_port_attr){
        .state = IBV_PORT_ACTIVE,
        .active_mtu = context->device == devices ? IBV_MTU_4096 : IBV_MTU_2048,
        .lid = lid_of(context),
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
        .flags = has("grh") ? IBV_QPF_GRH_REQUIRED : 0,
    };
    return port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    int lid = lid_of(context);
    *gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = lid}};
    if (index == 1) gid->raw[4] = FLID_BASE >> 8, gid->raw[5] = gid->raw[7] = lid;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    pd->context = context;
    return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
    if (has("register") || !(access & IBV_ACCESS_REMOTE_WRITE)) return errno = ENOMEM, NULL;
    struct ibv_mr *mr = calloc(1, sizeof *mr);
    *mr = (struct ibv_mr){.lkey = 77, .rkey = getpid() << LID_BITS | lid_of(pd->context)};
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned int access) {
    if (iova != (uintptr_t)address || (has("relaxed") && access & IBV_ACCESS_RELAXED_ORDERING)) return errno = EINVAL, NULL;
    return (ibv_reg_mr)(pd, address, length, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector) {
    struct completions *cq = calloc(1, sizeof *cq + size * sizeof(struct ibv_wc));
    cq->cq.cqe = size;
    return &cq->cq;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted) {
    static int last = 100;
    if (wanted->qp_type != IBV_QPT_RC) return errno = EOPNOTSUPP, NULL;
    struct queue *queue = calloc(1, sizeof *queue);
    queue->qp = (struct ibv_qp){.context = pd->context, .send_cq = wanted->send_cq, .qp_num = ++last};
    return &queue->qp;
}

static void log_connection(struct queue *queue, struct ibv_qp_attr *send) {
    struct ibv_ah_attr *ah = &queue->receive.ah_attr;
    FILE *log = getenv("STANDIN_LOG") ? fopen(getenv("STANDIN_LOG"), "a") : NULL;
    if (!log) return;
    fprintf(log,
            "{\"lid\": %d, \"dlid\": %d, \"global\": %d, \"dgid\": %d, \"sgid_index\": %d, \"hop_limit\": %d, "
            "\"sl\": %d, \"pkey_index\": %d, \"mtu\": %d, \"peer\": %d, \"seconds\": %f}\n",
            lid_of(queue->qp.context), ah->dlid, ah->is_global, ah->grh.dgid.raw[15], ah->grh.sgid_index,
            ah->grh.hop_limit, ah->sl, queue->init.pkey_index, 128 << queue->receive.path_mtu,
            queue->receive.dest_qp_num, 4.096e-6 * (1 << send->timeout) * (send->retry_cnt + 1));
    fclose(log);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    struct queue *queue = (struct queue *)qp;
    if (has("crash")) raise(SIGSEGV);
    if (attributes->qp_state != qp->state + 1) return EINVAL;
    qp->state = attributes->qp_state;
    if (qp->state == IBV_QPS_INIT) queue->init = *attributes;
    if (qp->state == IBV_QPS_RTR) queue->receive = *attributes;
    if (qp->state == IBV_QPS_RTS) log_connection(queue, attributes);
    return 0;
}
