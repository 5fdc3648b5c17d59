/* Saving and loading AdamW's state, against plain writes and reads of as many bytes of the host's
 * memory. Both kinds of write end with an fsync, and both kinds of read find the page cache. */
#include "clock.h"
#include "report.h"
#include "require.h"
#include "tensor_list.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CALLS = 7 };

typedef struct files {
    evs_optimizer *optimizer;
    char ours[1024], plain[1024];
    char *bytes;
    size_t size;
} files;

static void save(void *argument) {
    const files *f = argument;
    require(evs_optimizer_save(f->optimizer, f->ours, NULL));
}

static void load(void *argument) {
    const files *f = argument;
    require(evs_optimizer_load(f->optimizer, f->ours, NULL));
}

static void move_plainly(const files *f, const char *path, bool writes) {
    const int file = open(path, writes ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY, 0600);
    for (size_t done = 0; done < f->size;) {
        const ssize_t moved = writes ? write(file, f->bytes + done, f->size - done)
                                     : read(file, f->bytes + done, f->size - done);
        if (moved <= 0)
            err(EXIT_FAILURE, "%s", path);
        done += (size_t)moved;
    }
    if ((writes && fsync(file) != 0) || close(file) != 0)
        err(EXIT_FAILURE, "%s", path);
}

static void write_plainly(void *f) {
    move_plainly(f, ((files *)f)->plain, true);
}

static void read_plainly(void *f) {
    move_plainly(f, ((files *)f)->plain, false);
}

static void time_pair(bench *run, files *f, result row, bool saves) {
    double ours[CALLS], plain[CALLS];
    for (int i = 0; i < CALLS; i++) {
        if (saves && (unlink(f->ours) != 0 || unlink(f->plain) != 0))
            err(EXIT_FAILURE, "%s", f->ours);
        sync();
        ours[i] = time_calls(run, (job){saves ? save : load, f}, 1);
        plain[i] = time_calls(run, (job){saves ? write_plainly : read_plainly, f}, 1);
    }
    row.timed = (timing){.single = median(ours, CALLS), .single_calls = CALLS};
    row.baseline = saves ? "a plain write" : "a plain read";
    row.baseline_seconds = median(plain, CALLS);
    report_row(run, &row);
}

static evs_optimizer *new_optimizer(evs_context *context, const tensor_list *weights) {
    static evs_param params[MAX_TENSORS];
    for (int i = 0; i < weights->count; i++) {
        params[i] = (evs_param)EVS_PARAM_INIT;
        params[i].weight = weights->tensors[i];
    }
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = &(evs_group)EVS_GROUP_INIT(EVS_ADAMW);
    options.num_groups = 1;
    options.params = params;
    options.num_params = weights->count;
    evs_optimizer *optimizer = NULL;
    require(evs_optimizer_create(context, &options, &optimizer));
    for (int i = 0; i < 2 * weights->count; i++) { /* a disk may store zeros faster */
        evs_tensor moment;
        require(
            evs_optimizer_get_state(optimizer, i / 2, i % 2 ? "exp_avg" : "exp_avg_sq", &moment));
        require(evs_uniform(context, &moment, 0, 1, (uint64_t)i, 0));
    }
    return optimizer;
}

static void prepare_files(evs_context *context, files *f) {
    const char *folder = getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp";
    (void)snprintf(f->ours, sizeof f->ours, "%s/evenstep-bench-%d.safetensors", folder, getpid());
    (void)snprintf(f->plain, sizeof f->plain, "%s/evenstep-bench-%d.plain", folder, getpid());
    save(f);
    struct stat status;
    if (stat(f->ours, &status) != 0)
        err(EXIT_FAILURE, "%s", f->ours);
    f->size = (size_t)status.st_size;
    require(
        evs_alloc_pinned(context, f->size, (void **)&f->bytes)); /* huge pages, as the state's */
    move_plainly(f, f->ours, false);
    write_plainly(f);
}

static void time_workload(bench *run, const workload *model) {
    char names[2][64];
    bool wanted[2];
    for (int saves = 0; saves < 2; saves++) {
        (void)snprintf(names[saves], sizeof *names, "%s/%s", saves ? "save" : "load", model->name);
        wanted[saves] = bench_wants(run, "files", names[saves]);
    }
    static tensor_list weights;
    if (!wanted[0] && !wanted[1])
        return;
    if (!tensor_list_prepare(&weights, run->context, model, EVS_F32, 1))
        errx(EXIT_FAILURE, "%s: out of memory", model->name);
    files f = {.optimizer = new_optimizer(run->context, &weights)};
    prepare_files(run->context, &f);
    for (int saves = 1; saves >= 0; saves--)
        if (wanted[saves])
            time_pair(run, &f, (result){.workload = "files", .row = names[saves]}, saves);
    unlink(f.ours);
    unlink(f.plain);
    evs_free_pinned(run->context, f.bytes, f.size);
    evs_optimizer_destroy(f.optimizer);
    tensor_list_release(&weights, run->context);
}

void suite_files(bench *run) {
    for (int i = 0; i < WORKLOADS; i++) {
        const workload model = workload_get(i);
        if (model.parameters < 200000000) /* a larger one would take minutes, and tell no more */
            time_workload(run, &model);
    }
}
