/* Trains a small recommender in FP32, converts its tables to FP16, and serves from both.
 *
 *   score = (user + mean of the user's liked movies) . movie + user's bias + movie's bias
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tbe/tbe.h>

#include "arguments.h"
#include "mirrored.h"
#include "ratings/dataset.h"
#include "ratings/support.h"

enum { WIDTH = 16, BATCH = 256, MAX_LIKED = 64, TOP_MOVIES = 10 };
static const float learning_rate = 0.15F, initial_scale = 0.05F, decay = 0.1F, bias_decay = 0.01F;

enum { USER_TABLE, MOVIE_TABLE, USER_BIAS_TABLE, MOVIE_BIAS_TABLE, NUM_TABLES };
enum { USER, LIKED, USER_BIAS, MOVIE, MOVIE_BIAS, NUM_FEATURES };

static const int64_t table_widths[NUM_TABLES] = {WIDTH, WIDTH, 1, 1};

static const tbe_feature features[NUM_FEATURES] = {
    [USER] = {sizeof(tbe_feature), TBE_POOL_SUM, USER_TABLE},
    [LIKED] = {sizeof(tbe_feature), TBE_POOL_MEAN, MOVIE_TABLE},
    [USER_BIAS] = {sizeof(tbe_feature), TBE_POOL_SUM, USER_BIAS_TABLE},
    [MOVIE] = {sizeof(tbe_feature), TBE_POOL_SUM, MOVIE_TABLE},
    [MOVIE_BIAS] = {sizeof(tbe_feature), TBE_POOL_SUM, MOVIE_BIAS_TABLE},
};

/* One row of the output: the features side by side. */
typedef struct user_side {
    float own[WIDTH];
    float liked[WIDTH];
    float bias;
} user_side;

typedef struct pooled_row {
    user_side user;
    float movie[WIDTH];
    float movie_bias;
} pooled_row;

typedef struct model {
    tbe_layout *layout;
    mirrored weights;
    int64_t rows[NUM_TABLES];
} model;

static model create_model(const dataset *data, tbe_dtype dtype, tbe_device device) {
    model m = {.rows = {data->num_users, data->num_movies, data->num_users, data->num_movies}};
    tbe_table tables[NUM_TABLES];
    for (int t = 0; t < NUM_TABLES; t++) {
        tables[t] = (tbe_table){sizeof(tbe_table), .rows = m.rows[t], .width = table_widths[t]};
    }
    const tbe_layout_spec spec = {sizeof spec, dtype,        tables,          NUM_TABLES,
                                  features,    NUM_FEATURES, .device = device};
    require(tbe_layout_create(&spec, &m.layout));
    m.weights = create_mirrored(m.layout, tbe_weights_bytes(m.layout));
    return m;
}

static void free_model(model *m) {
    free_mirrored(&m->weights);
    tbe_layout_destroy(m->layout);
}

static float score(const user_side *user, const float *movie, float movie_bias) {
    float total = user->bias + movie_bias;
    for (int i = 0; i < WIDTH; i++) {
        total += (user->own[i] + user->liked[i]) * movie[i];
    }
    return total;
}

/* ---- Batches -------------------------------------------------------------------------------- */

typedef struct bag_list {
    mirrored memory; /* holds both arrays */
    int32_t *ids;
    int32_t *offsets;
    int32_t num_ids;
    int32_t num_bags;
} bag_list;

static bag_list create_bag_list(const model *m, int64_t samples) {
    const int64_t offsets = samples * NUM_FEATURES + 1;
    const int64_t ids = samples * (NUM_FEATURES + MAX_LIKED);
    const mirrored memory = create_mirrored(m->layout, (size_t)(offsets + ids) * sizeof(int32_t));
    return (bag_list){memory, .offsets = memory.host, .ids = (int32_t *)memory.host + offsets};
}

static void add_bag(bag_list *bags, const dataset *data, int feature, example sample) {
    if (feature == LIKED) {
        /* The latest ones in training, without the sample's own movie: that would leak its label.
         */
        const user_history *user = &data->users[sample.user];
        const int32_t full = bags->num_ids + MAX_LIKED;
        for (int64_t i = user->held_out - 1; i >= user->first && bags->num_ids < full; i--) {
            if (data->examples[i].liked && data->examples[i].movie != sample.movie) {
                bags->ids[bags->num_ids++] = data->examples[i].movie;
            }
        }
    } else {
        bags->ids[bags->num_ids++] = feature < MOVIE ? sample.user : sample.movie;
    }
    bags->offsets[++bags->num_bags] = bags->num_ids;
}

static tbe_batch send_batch(const bag_list *bags) {
    to_device(&bags->memory);
    const int32_t *offsets = bags->memory.device.data;
    return (tbe_batch){sizeof(tbe_batch), .ids32 = offsets + (bags->ids - bags->offsets),
                       .num_ids = bags->num_ids, .offsets32 = offsets,
                       .num_offsets = bags->num_bags + 1};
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

/* Adagrad on the batch's rows. Packed FP32 weights lie exactly as their gradient does. Zeroing
 * each row once it is applied keeps a repeated id from stepping twice, and leaves the whole
 * gradient zero for the next backward to accumulate into. */
static void apply_gradient(const model *m, const bag_list *bags, float *gradient, float *squares) {
    float *weights = m->weights.host;
    const int64_t samples = bags->num_bags / NUM_FEATURES;
    for (int64_t f = 0; f < NUM_FEATURES; f++) {
        const int64_t width = table_widths[features[f].table];
        int64_t table_start = 0;
        require(tbe_locate_table(m->layout, features[f].table, NULL, &table_start));
        for (int32_t k = bags->offsets[f * samples]; k < bags->offsets[(f + 1) * samples]; k++) {
            const int64_t row = table_start + bags->ids[k] * width;
            for (int64_t i = row; i < row + width; i++) {
                squares[i] += gradient[i] * gradient[i];
                weights[i] -= learning_rate * gradient[i] / sqrtf(squares[i] + 1);
                gradient[i] = 0;
            }
        }
    }
}

static void shuffle_training_examples(const dataset *data, example *order, uint64_t *state) {
    int64_t count = 0;
    for (const user_history *user = data->users; user < data->users + data->num_users; user++) {
        for (int64_t i = user->first; i < user->held_out; i++, count++) {
            const int64_t other = (int64_t)(random_unit(state) * (double)(count + 1));
            order[count] = order[other];
            order[other] = data->examples[i];
        }
    }
}

static void train(const model *m, const dataset *data, int epochs) {
    size_t gradient_bytes = 0;
    size_t workspace_bytes = 0;
    require(tbe_gradient_bytes(m->layout, TBE_FP32, &gradient_bytes));
    require(tbe_workspace_bytes(m->layout, (int64_t)BATCH * (NUM_FEATURES + MAX_LIKED),
                                (int64_t)BATCH * NUM_FEATURES, &workspace_bytes));
    mirrored gradient = create_mirrored(m->layout, gradient_bytes);
    const tbe_gradients gradients = {sizeof gradients, TBE_FP32, gradient.device,
                                     .mode = TBE_ACCUMULATE};
    tbe_context context = {.struct_size = sizeof context};
    float *squares = allocate((int64_t)gradient_bytes, 1);
    require(tbe_buffer_alloc(m->layout, workspace_bytes, &context.workspace));
    require(tbe_pool_create(0, &context.pool));
    require(
        tbe_init_normal(m->layout, m->weights.device, USER_TABLE, 1, 0, initial_scale, &context));
    require(
        tbe_init_normal(m->layout, m->weights.device, MOVIE_TABLE, 1, 0, initial_scale, &context));
    to_host(&m->weights);

    mirrored pooled = create_mirrored(m->layout, BATCH * sizeof(pooled_row));
    pooled_row *rows = pooled.host;
    const tbe_matrix output = {sizeof output, TBE_FP32, pooled.device.data, pooled.device.bytes, 0};
    const tbe_const_matrix upstream = {sizeof upstream, TBE_FP32, output.data, output.bytes, 0};
    const int64_t count = data->num_examples - data->num_held_out;
    example *order = allocate(count, sizeof *order);
    bag_list bags = create_bag_list(m, BATCH);
    uint64_t state = 1;
    for (int epoch = 0; epoch < epochs; epoch++) {
        shuffle_training_examples(data, order, &state);
        for (int64_t first = 0; first < count; first += BATCH) {
            const int64_t samples = count - first < BATCH ? count - first : BATCH;
            bags.num_ids = bags.num_bags = 0;
            for (int feature = 0; feature < NUM_FEATURES; feature++) {
                for (int64_t i = 0; i < samples; i++) {
                    add_bag(&bags, data, feature, order[first + i]);
                }
            }
            const tbe_batch batch = send_batch(&bags);
            require(tbe_forward(m->layout, m->weights.device, &batch, &output, &context));
            to_host(&pooled);
            for (int64_t i = 0; i < samples; i++) {
                rows[i] = loss_gradient(&rows[i], order[first + i].liked);
            }
            to_device(&pooled);
            require(tbe_backward(m->layout, m->weights.device, &batch, &upstream, &gradients,
                                 &context));
            to_host(&gradient);
            apply_gradient(m, &bags, gradient.host, squares);
            to_device(&gradient);
            to_device(&m->weights);
        }
    }
    free_mirrored(&bags.memory);
    free(order);
    tbe_pool_destroy(context.pool);
    tbe_buffer_free(&context.workspace);
    free(squares);
    free_mirrored(&pooled);
    free_mirrored(&gradient);
}

/* ---- Serving -------------------------------------------------------------------------------- */

static model convert_to_fp16(const model *trained, const dataset *data) {
    model half = create_model(data, TBE_FP16, tbe_layout_device(trained->layout));
    const tbe_buffer source = trained->weights.device;
    for (int t = 0; t < NUM_TABLES; t++) {
        int64_t byte = 0;
        require(tbe_locate_table(trained->layout, t, &byte, NULL));
        const tbe_const_matrix table = {sizeof table, TBE_FP32, (char *)source.data + byte,
                                        source.bytes - (size_t)byte, 0};
        require(tbe_import_table(half.layout, half.weights.device, t, &table, NULL));
    }
    return half;
}

/* One request, as a variable batch: the user's features once, and the movie's for each candidate.
 */
static void score_candidates(const model *m, const dataset *data, const example *candidates,
                             int64_t count, float *scores) {
    const example request = {.user = candidates[0].user, .movie = -1};
    bag_list bags = create_bag_list(m, count);
    int64_t bag_starts[NUM_FEATURES + 1] = {0};
    int64_t output_starts[NUM_FEATURES + 1] = {0};
    for (int feature = 0; feature < NUM_FEATURES; feature++) {
        const int64_t size = feature < MOVIE ? 1 : count;
        for (int64_t i = 0; i < size; i++) {
            add_bag(&bags, data, feature, feature < MOVIE ? request : candidates[i]);
        }
        bag_starts[feature + 1] = bags.num_bags;
        output_starts[feature + 1] =
            output_starts[feature] + size * table_widths[features[feature].table];
    }
    tbe_batch batch = send_batch(&bags);
    batch.num_blocks = NUM_FEATURES;
    batch.block_bag_starts = bag_starts;
    batch.block_output_starts = output_starts;
    mirrored pooled =
        create_mirrored(m->layout, (size_t)output_starts[NUM_FEATURES] * sizeof(float));
    const tbe_matrix output = {sizeof output, TBE_FP32, pooled.device.data, pooled.device.bytes, 0};
    require(tbe_forward(m->layout, m->weights.device, &batch, &output, NULL));
    to_host(&pooled);

    const float *flat = pooled.host;
    user_side user;
    memcpy(&user, flat, sizeof user);
    for (int64_t i = 0; i < count; i++) {
        scores[i] = score(&user, flat + output_starts[MOVIE] + i * WIDTH,
                          flat[output_starts[MOVIE_BIAS] + i]);
    }
    free_mirrored(&pooled);
    free_mirrored(&bags.memory);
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

static void print_top_movies(const model *m, const dataset *data, const char *ratings_path) {
    const user_history *user = &data->users[0];
    example *candidates = allocate(data->num_movies, sizeof *candidates);
    float *scores = allocate(data->num_movies, sizeof *scores);
    for (int32_t movie = 0; movie < data->num_movies; movie++) {
        candidates[movie] = (example){.user = 0, .movie = movie};
    }
    score_candidates(m, data, candidates, data->num_movies, scores);
    for (int64_t i = user->first; i < user->end; i++) {
        scores[data->examples[i].movie] = -INFINITY;
    }
    printf("\nTop movies that user %" PRId64 " has not rated, from the FP16 tables:\n", user->id);
    for (int rank = 1; rank <= TOP_MOVIES; rank++) {
        int64_t best = 0;
        for (int64_t movie = 1; movie < data->num_movies; movie++) {
            best = scores[movie] > scores[best] ? movie : best;
        }
        if (scores[best] == -INFINITY) {
            break;
        }
        char title[256] = "";
        if (ratings_path) {
            find_title(ratings_path, data->movie_ids[best], title, sizeof title);
        }
        printf("%3d. %.3f  movie %-*" PRId64 "%s\n", rank, 1 / (1 + expf(-scores[best])),
               title[0] ? 7 : 0, data->movie_ids[best], title);
        scores[best] = -INFINITY;
    }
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

    print_top_movies(&half, &data, path);
    printf("\ntables fp32 %zu bytes\ntables fp16 %zu bytes\n", tbe_weights_bytes(trained.layout),
           tbe_weights_bytes(half.layout));
    printf("AUC fp32 %.5f\n", evaluate(&trained, &data));
    printf("AUC fp16 %.5f\n", evaluate(&half, &data));
    free_model(&half);
    free_model(&trained);
    free_dataset(&data);
    return 0;
}
