/* Trains a small recommender in FP32, converts its tables to FP16, and serves from both.
 *
 *   score = (user + mean of the user's liked movies) . movie + user's bias + movie's bias
 *
 * The same code runs on the CPU and on a GPU: the layout says where the tables are, and
 * tbe_buffer_write and tbe_buffer_read carry data there and back.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tbe/optimizer.h>
#include <tbe/tbe.h>

#include "arguments.h"
#include "ratings/dataset.h"
#include "ratings/ranking.h"
#include "ratings/support.h"

enum { WIDTH = 16, BATCH = 256, MAX_LIKED = 64 };
static const float initial_scale = 0.05F, decay = 0.1F, bias_decay = 0.01F;

static void require(tbe_status status) {
    if (status != TBE_OK) {
        die("%s", tbe_last_error());
    }
}

/* ---- The model: four tables, and five features that read them ------------------------------- */

enum { USER_TABLE, MOVIE_TABLE, USER_BIAS_TABLE, MOVIE_BIAS_TABLE, NUM_TABLES };
enum { USER, LIKED, USER_BIAS, MOVIE, MOVIE_BIAS, NUM_FEATURES };
enum { MAX_IDS_PER_SAMPLE = NUM_FEATURES - 1 + MAX_LIKED };

static const int64_t table_widths[NUM_TABLES] = {WIDTH, WIDTH, 1, 1};

static const tbe_feature features[NUM_FEATURES] = {
    [USER] = {sizeof(tbe_feature), TBE_POOL_SUM, USER_TABLE},
    [LIKED] = {sizeof(tbe_feature), TBE_POOL_MEAN, MOVIE_TABLE},
    [USER_BIAS] = {sizeof(tbe_feature), TBE_POOL_SUM, USER_BIAS_TABLE},
    [MOVIE] = {sizeof(tbe_feature), TBE_POOL_SUM, MOVIE_TABLE},
    [MOVIE_BIAS] = {sizeof(tbe_feature), TBE_POOL_SUM, MOVIE_BIAS_TABLE},
};

typedef struct user_side {
    float own[WIDTH];
    float liked[WIDTH];
    float bias;
} user_side;

/* One row of the forward's output: the features side by side. */
typedef struct pooled_row {
    user_side user;
    float movie[WIDTH];
    float movie_bias;
} pooled_row;

typedef struct model {
    tbe_layout *layout;
    tbe_buffer weights;
} model;

static model create_model(const dataset *data, tbe_dtype dtype, tbe_device device) {
    const int64_t rows[] = {data->num_users, data->num_movies, data->num_users, data->num_movies};
    tbe_table tables[NUM_TABLES];
    for (int t = 0; t < NUM_TABLES; t++) {
        tables[t] = (tbe_table){sizeof(tbe_table), .rows = rows[t], .width = table_widths[t]};
    }
    const tbe_layout_spec spec = {sizeof spec, dtype,        tables,          NUM_TABLES,
                                  features,    NUM_FEATURES, .device = device};
    model m = {0};
    require(tbe_layout_create(&spec, &m.layout));
    require(tbe_buffer_alloc(m.layout, tbe_weights_bytes(m.layout), &m.weights));
    return m;
}

static void free_model(model *m) {
    tbe_buffer_free(&m->weights);
    tbe_layout_destroy(m->layout);
}

static float score(const user_side *user, const float *movie, float movie_bias) {
    float total = user->bias + movie_bias;
    for (int i = 0; i < WIDTH; i++) {
        total += (user->own[i] + user->liked[i]) * movie[i];
    }
    return total;
}

/* ---- Batches: all the bags of the first feature, then those of the second, and so on -------- */

typedef struct batch_memory {
    int32_t *ids;
    int32_t *offsets;
    int32_t num_bags;
    tbe_buffer device_ids;
    tbe_buffer device_offsets;
    tbe_buffer pooled; /* on the device too */
} batch_memory;

static batch_memory create_batch_memory(const model *m, int64_t samples) {
    const int64_t ids = samples * MAX_IDS_PER_SAMPLE;
    const int64_t offsets = samples * NUM_FEATURES + 1;
    batch_memory memory = {.ids = allocate(ids, sizeof(int32_t)),
                           .offsets = allocate(offsets, sizeof(int32_t))};
    require(tbe_buffer_alloc(m->layout, (size_t)ids * sizeof(int32_t), &memory.device_ids));
    require(tbe_buffer_alloc(m->layout, (size_t)offsets * sizeof(int32_t), &memory.device_offsets));
    require(tbe_buffer_alloc(m->layout, (size_t)samples * sizeof(pooled_row), &memory.pooled));
    return memory;
}

static void free_batch_memory(batch_memory *memory) {
    free(memory->ids);
    free(memory->offsets);
    tbe_buffer_free(&memory->device_ids);
    tbe_buffer_free(&memory->device_offsets);
    tbe_buffer_free(&memory->pooled);
}

static void add_bag(batch_memory *memory, const dataset *data, int feature, example sample) {
    int32_t end = memory->offsets[memory->num_bags];
    if (feature == LIKED) {
        end += list_liked_movies(data, sample, MAX_LIKED, memory->ids + end);
    } else {
        memory->ids[end++] = feature < MOVIE ? sample.user : sample.movie;
    }
    memory->offsets[++memory->num_bags] = end;
}

/* Copies the bags to the device, and leaves the host's arrays free for the next batch. */
static tbe_batch send_batch(const model *m, batch_memory *memory) {
    const tbe_batch batch = {sizeof batch, .ids32 = memory->device_ids.data,
                             .num_ids = memory->offsets[memory->num_bags],
                             .offsets32 = memory->device_offsets.data,
                             .num_offsets = memory->num_bags + 1};
    require(tbe_buffer_write(m->layout, memory->device_ids, 0, memory->ids,
                             (size_t)batch.num_ids * sizeof(int32_t), NULL));
    require(tbe_buffer_write(m->layout, memory->device_offsets, 0, memory->offsets,
                             (size_t)batch.num_offsets * sizeof(int32_t), NULL));
    memory->num_bags = 0;
    return batch;
}

/* ---- Training ------------------------------------------------------------------------------- */

/* The gradient of the logistic loss and of weight decay, in one row of the output. */
static pooled_row loss_gradient(const pooled_row *row, bool liked) {
    const user_side *user = &row->user;
    const float error = 1 / (1 + expf(-score(user, row->movie, row->movie_bias))) - (float)liked;
    pooled_row gradient = {.user.bias = error + bias_decay * user->bias,
                           .movie_bias = error + bias_decay * row->movie_bias};
    for (int i = 0; i < WIDTH; i++) {
        gradient.user.own[i] = error * row->movie[i] + decay * user->own[i];
        gradient.user.liked[i] = error * row->movie[i];
        gradient.movie[i] = error * (user->own[i] + user->liked[i]) + decay * row->movie[i];
    }
    return gradient;
}

typedef struct trainer {
    tbe_optimizer optimizer;
    tbe_context context;
    batch_memory memory;
} trainer;

static void train_on_batch(const model *m, trainer *t, const dataset *data, const example *samples,
                           int64_t count) {
    for (int feature = 0; feature < NUM_FEATURES; feature++) {
        for (int64_t i = 0; i < count; i++) {
            add_bag(&t->memory, data, feature, samples[i]);
        }
    }
    const tbe_batch batch = send_batch(m, &t->memory);
    const tbe_buffer pooled = t->memory.pooled;
    const size_t bytes = (size_t)count * sizeof(pooled_row);
    const tbe_matrix output = {sizeof output, TBE_FP32, .data = pooled.data, .bytes = bytes};
    require(tbe_forward(m->layout, m->weights, &batch, &output, &t->context));

    /* The rest of the model runs on the host, and replaces each row with its gradient. */
    pooled_row rows[BATCH];
    require(tbe_buffer_read(m->layout, pooled, 0, rows, bytes, NULL));
    for (int64_t i = 0; i < count; i++) {
        rows[i] = loss_gradient(&rows[i], samples[i].liked);
    }
    require(tbe_buffer_write(m->layout, pooled, 0, rows, bytes, NULL));

    const tbe_const_matrix upstream = {sizeof upstream, TBE_FP32, pooled.data, .bytes = bytes};
    /* The backward and the update in one call, on just the rows that the batch touches. */
    const tbe_micro_batch only = {&batch, &upstream};
    require(tbe_fused_step(m->layout, m->weights, &only, 1, &t->optimizer, &t->context));
}

static void train(const model *m, const dataset *data, int epochs) {
    /* A large epsilon keeps the first steps small for a movie that has few ratings. */
    trainer t = {.optimizer = {sizeof t.optimizer, .algorithm = TBE_ROWWISE_ADAGRAD,
                               .learning_rate = 0.15, .epsilon = 1},
                 .context = {.struct_size = sizeof t.context},
                 .memory = create_batch_memory(m, BATCH)};

    /* The library says how large each buffer must be, and allocates nothing while it trains. */
    const int64_t ids = (int64_t)BATCH * MAX_IDS_PER_SAMPLE;
    const int64_t bags = (int64_t)BATCH * NUM_FEATURES;
    require(tbe_size_optimizer(m->layout, &t.optimizer));
    require(tbe_fused_workspace_bytes(m->layout, 1, ids, bags, &t.context.workspace.bytes));
    tbe_buffer *const buffers[] = {&t.optimizer.steps, &t.optimizer.squares, &t.optimizer.momentum,
                                   &t.context.workspace, NULL};
    for (int i = 0; buffers[i]; i++) {
        require(tbe_buffer_alloc(m->layout, buffers[i]->bytes, buffers[i]));
    }
    require(tbe_pool_create(0, &t.context.pool));

    /* The biases start at zero, as they were allocated. */
    require(tbe_init_normal(m->layout, m->weights, USER_TABLE, /*seed=*/1, 0, initial_scale, NULL));
    require(
        tbe_init_normal(m->layout, m->weights, MOVIE_TABLE, /*seed=*/1, 0, initial_scale, NULL));

    const int64_t count = data->num_examples - data->num_held_out;
    example *order = allocate(count, sizeof *order);
    uint64_t random_state = 1;
    for (int epoch = 0; epoch < epochs; epoch++) {
        shuffle_training_examples(data, order, &random_state);
        for (int64_t i = 0; i < count; i += BATCH) {
            train_on_batch(m, &t, data, order + i, count - i < BATCH ? count - i : BATCH);
        }
    }

    free(order);
    tbe_pool_destroy(t.context.pool);
    for (int i = 0; buffers[i]; i++) {
        tbe_buffer_free(buffers[i]);
    }
    free_batch_memory(&t.memory);
}

/* ---- Serving -------------------------------------------------------------------------------- */

static model convert_to_fp16(const model *trained, const dataset *data) {
    const model half = create_model(data, TBE_FP16, tbe_layout_device(trained->layout));
    for (int t = 0; t < NUM_TABLES; t++) {
        int64_t byte = 0;
        require(tbe_locate_table(trained->layout, t, &byte, NULL));
        const tbe_const_matrix table = {sizeof table, TBE_FP32,
                                        .data = (char *)trained->weights.data + byte,
                                        .bytes = trained->weights.bytes - (size_t)byte};
        require(tbe_import_table(half.layout, half.weights, t, &table, NULL));
    }
    return half;
}

/* One request, as a variable batch: it pools the user's features once, and the movie's for each
 * candidate. The output is flat, with one feature after another. */
static void score_candidates(const model *m, const dataset *data, const example *candidates,
                             int64_t count, float *scores) {
    const example request = {.user = candidates[0].user, .movie = -1};
    batch_memory memory = create_batch_memory(m, count);
    int64_t bag_starts[NUM_FEATURES + 1] = {0};
    int64_t output_starts[NUM_FEATURES + 1] = {0};
    for (int f = 0; f < NUM_FEATURES; f++) {
        const int64_t bags = f < MOVIE ? 1 : count;
        for (int64_t i = 0; i < bags; i++) {
            add_bag(&memory, data, f, f < MOVIE ? request : candidates[i]);
        }
        bag_starts[f + 1] = bag_starts[f] + bags;
        output_starts[f + 1] = output_starts[f] + bags * table_widths[features[f].table];
    }
    tbe_batch batch = send_batch(m, &memory);
    batch.num_blocks = NUM_FEATURES;
    batch.block_bag_starts = bag_starts;
    batch.block_output_starts = output_starts;
    const size_t bytes = (size_t)output_starts[NUM_FEATURES] * sizeof(float);
    const tbe_matrix output = {sizeof output, TBE_FP32, .data = memory.pooled.data, .bytes = bytes};
    require(tbe_forward(m->layout, m->weights, &batch, &output, NULL));

    float *flat = allocate(output_starts[NUM_FEATURES], sizeof *flat);
    require(tbe_buffer_read(m->layout, memory.pooled, 0, flat, bytes, NULL));
    user_side user;
    memcpy(&user, flat, sizeof user);
    for (int64_t i = 0; i < count; i++) {
        scores[i] = score(&user, flat + output_starts[MOVIE] + i * WIDTH,
                          flat[output_starts[MOVIE_BIAS] + i]);
    }
    free(flat);
    free_batch_memory(&memory);
}

static double evaluate(const model *m, const dataset *data) {
    float *scores = allocate(data->num_examples, sizeof *scores);
    for (const user_history *user = data->users; user < data->users + data->num_users; user++) {
        score_candidates(m, data, data->examples + user->held_out, user->end - user->held_out,
                         scores + user->held_out);
    }
    const double auc = held_out_auc(data, scores);
    free(scores);
    return auc;
}

static void recommend_to_first_user(const model *m, const dataset *data, const char *ratings_path) {
    example *candidates = allocate(data->num_movies, sizeof *candidates);
    float *scores = allocate(data->num_movies, sizeof *scores);
    for (int32_t movie = 0; movie < data->num_movies; movie++) {
        candidates[movie] = (example){.user = 0, .movie = movie};
    }
    score_candidates(m, data, candidates, data->num_movies, scores);
    printf("\nTop movies that user %" PRId64 " has not rated, from the FP16 tables:\n",
           data->users[0].id);
    print_top_movies(data, &data->users[0], scores, ratings_path);
    free(scores);
    free(candidates);
}

int main(int argc, char **argv) {
    const arguments chosen = read_arguments(argc, argv);
    const char *path = chosen.ratings_path;
    if (!path) {
        printf("No ratings file was given, so this runs on generated ratings.\n");
    }
    dataset data = make_dataset(path ? read_ratings(path) : generate_ratings());
    model trained = create_model(&data, TBE_FP32, chosen.device);
    if (tbe_fallback_reason(trained.layout)[0]) {
        printf("Using the CPU. %s.\n", tbe_fallback_reason(trained.layout));
    }
    printf("%" PRId64 " ratings of %" PRId64 " movies by %" PRId64 " users; %" PRId64
           " held out.\nTraining for %d epoch%s on the %s path.\n",
           data.num_examples, data.num_movies, data.num_users, data.num_held_out, chosen.epochs,
           chosen.epochs == 1 ? "" : "s", tbe_backend_name(trained.layout));
    (void)fflush(stdout);
    train(&trained, &data, chosen.epochs);
    model half = convert_to_fp16(&trained, &data);

    recommend_to_first_user(&half, &data, path);
    printf("\ntables fp32 %zu bytes\ntables fp16 %zu bytes\n", tbe_weights_bytes(trained.layout),
           tbe_weights_bytes(half.layout));
    printf("AUC fp32 %.5f\n", evaluate(&trained, &data));
    printf("AUC fp16 %.5f\n", evaluate(&half, &data));
    free_model(&half);
    free_model(&trained);
    free_dataset(&data);
    return 0;
}
