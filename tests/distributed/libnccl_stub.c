/* NCCL's entry points, with the signatures of nccl.h. Python stands in for what they do. */
#include <stddef.h>
#include <string.h>

typedef struct { char internal[128]; } ncclUniqueId;

int (*collective)(const char *name, const void *source, void *target, size_t count, int type, int option,
                  void *stream);
int ranks, own_rank;

const char *ncclGetErrorString(int result) { return "the stand-in refused"; }
int ncclCommGetAsyncError(void *comm, int *result) { return *result = comm != &ranks; }

int ncclGetUniqueId(ncclUniqueId *id) {
    memset(id, 0, sizeof *id);
    id->internal[127] = 42;
    return 0;
}

int ncclCommInitRank(void **comm, int count, ncclUniqueId id, int rank) {
    *comm = &ranks, ranks = count, own_rank = rank;
    return id.internal[127] != 42;
}

#define WITH_OPTION(name)                                                                                   \
    int name(const void *source, void *target, size_t count, int type, int option, void *comm, void *stream) { \
        return comm != &ranks || collective(#name, source, target, count, type, option, stream);            \
    }

WITH_OPTION(ncclAllReduce)
WITH_OPTION(ncclReduceScatter)
WITH_OPTION(ncclBroadcast)

int ncclAllGather(const void *source, void *target, size_t count, int type, void *comm, void *stream) {
    return comm != &ranks || collective("ncclAllGather", source, target, count, type, 0, stream);
}
