/* Files that are refused, and saves that fail. Nothing that was there is lost. */
#include "saving.h"
#include "storage.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static model *small_model(void) {
    model *m = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(2, 32));
    m->params[0].name = "fc";
    add_loss_scale(m);
    return m;
}

static const char *good_file(void) {
    model *m = small_model();
    m->group.lr.value = 0.5;
    train(m, 2);
    return saved(m, STATE_ALONE);
}

#define assert_load_refused(m, path, subject, word) check_load_refused(HERE, m, path, subject, word)

static void check_load_refused(location where, model *m, const char *path, const char *subject,
                               const char *word) {
    const uint64_t before = hash_params(m);
    const evs_status status = try_load(m, path, STATE_ALONE);
    check_status(where, status, EVS_INVALID_ARGUMENT, subject, word);
    check_status(where, status, EVS_INVALID_ARGUMENT, path, "");
    evs_group group = EVS_GROUP_INIT(EVS_SGD);
    assert_ok(evs_optimizer_get_group(m->optimizer, 0, &group));
    if (hash_params(m) != before || group.lr.value != m->group.lr.value)
        fail_at(where, "the refused load changed the optimizer");
}

TEST(a_file_that_is_cut_anywhere_or_too_long) {
    const char *path = good_file();
    const contents whole = read_file(path);
    model *m = small_model();
    optimizer_of(m);
    for (size_t size = 0; size <= whole.size + 1;
         size += size < 16 || size + 16 > whole.size ? 1 : 13) {
        scope of_case = begin_scope();
        name_case("%zu bytes", size);
        write_file(path, (contents){whole.bytes, size});
        if (size != whole.size)
            assert_load_refused(m, path, "", size < whole.size ? "truncated" : "too long");
        else
            assert_ok(try_load(small_model(), path, STATE_ALONE));
        end_scope(of_case);
    }
    take_step(m);
}

static contents with_header(const char *header, contents data) {
    const uint64_t length = strlen(header);
    const contents all = {scratch(8 + length + data.size + 1), 8 + length + data.size};
    memcpy(all.bytes, &length, 8);
    memcpy(all.bytes + 8, header, length + 1);
    memcpy(all.bytes + 8 + length, data.bytes, data.size);
    return all;
}

static contents data_of(contents file) {
    uint64_t length = 0;
    memcpy(&length, file.bytes, 8);
    return (contents){file.bytes + 8 + length, file.size - 8 - length};
}

static contents edited(contents file, const char *old, const char *replacement) {
    const char *header = file.bytes + 8;
    const char *found = strstr(header, old);
    expect(found, "the header lacks %s", old);
    const char *rest = found + strlen(old);
    char *text = scratch(file.size + strlen(replacement));
    (void)sprintf(text, "%.*s%s%.*s", (int)(found - header), header, replacement,
                  (int)(data_of(file).bytes - rest), rest);
    return with_header(text, data_of(file));
}

TEST_ON(ONCE, foreign_files) {
    const contents four = {"1234", 4};
    const struct {
        contents file;
        const char *word;
    } cases[] = {
        {{"PK\3\4 as torch.save writes them", 29}, "not safetensors"},
        {with_header("{\"w\":{\"dtype\":\"F8_E4M3\",\"shape\":[4],\"data_offsets\":[0,4]}}", four),
         "not a file of evenstep"},
        {with_header("{\"w\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,4]}}", four),
         "don't fit"},
        {with_header("{\"w\":{\"dtype\":\"F32\",\"shape\":[-1],\"data_offsets\":[0,4]}}", four),
         "negative"},
        {with_header("{\"w\":{\"dtype\":\"F16\",\"shape\":[],\"data_offsets\":[2,4]}}", four),
         "doesn't start"},
        {with_header("{\"w\":[]}", four), "lacks a dtype"},
        {with_header("{\"__metadata__\":{\"a\":1}}", four), "no text"},
        {with_header("{\"w\":1,\"w\":2}", four), "duplicate"},
        {with_header("{\"w\"", four), "no JSON"},
        {{"\x01\xe1\xf5\x05\0\0\0\0{", 9}, "limit is 100000000"}};
    const char *path = new_path();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("%d", i);
        write_file(path, cases[i].file);
        assert_load_refused(small_model(), path, "", cases[i].word);
    }
}

TEST_ON(ONCE, damaged_headers) {
    const char *cases[][4] = {
        {"optimizer\":\"1\"", "optimizer\":\"2\"", "version 2", "upgrade"},
        {"\"params\":\"1\"", "\"params\":\"99999\"", "params", "at most"},
        {"\"adamw\"", "\"shampoo\"", "groups.0.rule", "shampoo"},
        {"lr\":\"0.5\"", "lr\":\"0,5\"", "groups.0.lr", "not a number"},
        {"lr\":\"0.5\"", "lr\":\"1e999\"", "groups.0.lr", "finite"},
        {"\"groups.0.lr\"", "\"note\"", "groups.0.lr", "missing"},
        {"\"groups.0.lr\"", "\"groups.0.ema\":\"1\",\"groups.0.lr\"", "groups.0.ema", "no use"},
        {"maximize\":\"", "maximize\":\"T", "groups.0.maximize", "true or false"},
        {"seed\":\"", "seed\":\"-", "groups.0.seed", "whole number"},
        {"group\":\"0\"", "group\":\"1\"", "params.0.group", "at most 0"},
        {"\"[0, 1]\"", "\"[1, 1]\"", "params.0.order", "once"},
        {"\"[2, 32]\"", "\"2 x 32\"", "params.0.shape", "not a list"},
        {"\"[2, 32]\"", "\"[1, 64]\"", "params.0.exp_avg_codes", "shape"},
        {"\"split8\"", "\"split16\"", "params.0.remainder", "must hold i16"},
        {"\"split8\"", "\"stochastic\"", "params.0.remainder", "no use"},
        {"\"params.0.moments\"", "\"note\"", "params.0.weights", "no use"},
        {"\"params.0.exp_avg_scales\"", "\"x\"", "params.0.exp_avg_scales", "missing"},
        {"factor\":\"2\"", "factor\":\"0\"", "loss_scale.growth_factor", "at least 1"}};
    const char *path = good_file();
    const contents good = read_file(path);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("%s", cases[i][1]);
        write_file(path, edited(good, cases[i][0], cases[i][1]));
        assert_load_refused(small_model(), path, cases[i][2], cases[i][3]);
    }
    /* Other tools add notes, and needn't align the tensors. */
    write_file(path, edited(good, "\"groups\":", "\"format\" : \"pt\",\n\"groups\":"));
    assert_ok(try_load(small_model(), path, STATE_ALONE));
}

TEST(counts_and_scales_that_no_run_has) {
    model *m = small_model();
    write_all(state_of(m, WHOLE, "loss_scale"), 0);
    const char *path = saved(m, STATE_ALONE);
    assert_load_refused(small_model(), path, "loss_scale", "positive");

    write_all(state_of(m, 0, "step"), 0x77);
    assert_ok(try_save(m, path, STATE_ALONE));
    const contents file = read_file(path);
    char *count = memchr(data_of(file).bytes, 0x77, data_of(file).size);
    count[7] = -1;
    write_file(path, file);
    assert_load_refused(small_model(), path, "params.0.step", "negative");
}

TEST(another_optimizer) {
    const char *path = good_file();
    model *m = small_model();
    m->group = lively_group(EVS_LION);
    assert_load_refused(m, path, "groups[0].rule", "AdamW in the file, but Lion");
    m = small_model();
    m->group.amsgrad = !m->group.amsgrad;
    assert_load_refused(m, path, "groups[0].amsgrad", "decides the state");
    m = small_model();
    add_random_param(m, new_tensor(EVS_F32, DIMS(1)), new_tensor(EVS_F32, DIMS(1)));
    assert_load_refused(m, path, "1 parameters", "has 2");
    m = stored_model(lively_group(EVS_ADAMW), ALL_F32, DIMS(32, 2));
    assert_load_refused(m, path, "params[0]", "shape is [32, 2]");
    m = small_model();
    m->params[0].offset = 64;
    assert_load_refused(m, path, "params[0] (\"fc\")", "another shard");
    m = small_model();
    m->options.groups = (evs_group[]){m->group, m->group};
    m->options.num_groups = 2;
    assert_load_refused(m, path, "1 groups", "has 2");
    model *regrouped = small_model();
    regrouped->options.groups = m->options.groups;
    regrouped->options.num_groups = 2;
    regrouped->params[0].group = 1;
    assert_load_refused(regrouped, saved(m, STATE_ALONE), "params[0]", "group 0 in the file");
    assert_refused(try_load(small_model(), path, WITH_WEIGHTS), "params[0]", "no weight");
}

TEST(inputs_that_are_shared_cannot_be_loaded_into) {
    model *m = constant_model(EVS_ADAMW, 1, 1);
    const char *path = saved(constant_model(EVS_ADAMW, 1, 1), STATE_ALONE);
    const evs_tensor zeros = new_filled(EVS_F32, DIMS(37), 0);
    for (int i = 1; i < 3; i++) {
        lend_state(m, 0, stored_names[i], zeros);
        add_output(m, 0, stored_names[i], new_tensor(EVS_F32, DIMS(37)));
    }
    assert_load_refused(m, path, "exp_avg_sq", "overlaps");
}

TEST(paths_and_moments_that_will_not_do) {
    model *m = small_model();
    const char *path = new_path();
    assert_fails(try_load(m, path, STATE_ALONE), EVS_FILE_ERROR, path, "cannot be read");
    assert_fails(try_save(m, beside(path, "no/such"), STATE_ALONE), EVS_FILE_ERROR, "no/such",
                 "cannot be written");
    assert_refused(try_load(m, beside(path, ""), STATE_ALONE), "", "folder");
    assert_refused(try_save(m, beside(path, ""), STATE_ALONE), "", "folder");
    assert_int_equal(mkfifo(path, 0600), 0);
    assert_refused(try_load(m, path, STATE_ALONE), path, "regular");
    assert_refused(try_save(m, path, STATE_ALONE), path, "regular");
    assert_refused(try_save(m, NULL, STATE_ALONE), "path", "NULL");
    assert_refused(evs_optimizer_load(NULL, path, NULL), "optimizer", "NULL");
    assert_refused(evs_optimizer_save(m->optimizer, path, &(evs_file_options){0}), "options",
                   "EVS_FILE_OPTIONS_INIT");
    assert_ok(evs_step_begin(m->optimizer, NULL));
    assert_refused(try_save(m, new_path(), STATE_ALONE), "optimizer", "open step");
    assert_refused(try_load(m, good_file(), STATE_ALONE), "optimizer", "open step");
}

TEST_ON(ONCE, a_save_that_fails_leaves_the_old_file_and_nothing_else) {
    const char *path = good_file();
    const contents before = read_file(path);
    struct rlimit own;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &own), 0);
    void (*handler)(int) = signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){before.size - 1, own.rlim_max});
    const evs_status status = try_save(small_model(), path, WITH_WEIGHTS);
    setrlimit(RLIMIT_FSIZE, &own);
    (void)signal(SIGXFSZ, handler);
    assert_fails(status, EVS_FILE_ERROR, path, "cannot be written");

    model *latin = small_model();
    latin->params[0].name = "caf\xe9";
    assert_refused(try_save(latin, path, STATE_ALONE), "params.0.name", "UTF-8");
    assert_memory_equal(read_file(path).bytes, before.bytes, before.size);
    assert_int_equal(count_files_beside(path), 1);
}

TEST_ON(ONCE, a_save_follows_a_link_and_keeps_the_permissions) {
    const char *path = good_file();
    const char *link = beside(path, "latest");
    assert_true(chmod(path, 0640) == 0 && symlink(path, link) == 0);
    assert_ok(try_save(small_model(), link, WITH_WEIGHTS));
    assert_ok(try_load(small_model(), path, WITH_WEIGHTS));
    struct stat status;
    assert_true(stat(path, &status) == 0 && (status.st_mode & 0777) == 0640);
    assert_true(lstat(link, &status) == 0 && S_ISLNK(status.st_mode));
    assert_int_equal(unlink(path), 0);
    assert_refused(try_save(small_model(), link, STATE_ALONE), link, "regular");
}
