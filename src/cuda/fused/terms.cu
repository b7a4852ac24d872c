/* Resolves each id into a term, so that no later kernel needs to know its micro-batch's arguments.
 * On the way it finds the largest factor, and the largest upstream value that any id uses. */
#include "cuda/fused/terms.cuh"

#include "cuda/backward/steps.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

struct resolving_job {
    tbe_lookup lookup;
    workspace part;
    fused_header *header;
    const char *upstream;
    tbe_dtype dtype;
    uint16_t micro_batch;
};

struct upstream_row {
    const char *values;
    int width;
};

/* The upstream rows that a block measures, and what it has found. */
struct measures {
    row_list<upstream_row> list;
    unsigned largest_upstream;
    unsigned largest_factor;
    unsigned has_misfit;
};

TBE_DEVICE void resolve_term(const resolving_job &job, int64_t position, measures &block) {
    const id_use use = job.part.uses[position];
    if (use.feature < 0) {
        return;
    }
    const bool by_max = is_maximum(use, job.lookup);
    const resolved_term term = {job.upstream + use.upstream * float_bytes(job.dtype),
                                by_max ? 1.0F : factor_of(use, position, job.lookup, job.part),
                                by_max, job.micro_batch};
    job.part.terms[position] = term;
    atomicMax(&block.largest_factor, tbe_magnitude_bits(term.factor));
    /* A bag's ids share an upstream row, so one that follows another leaves the row to it. */
    const id_use before = position > 0 ? job.part.uses[position - 1] : ignored_use();
    if (before.feature < 0 || before.upstream != use.upstream) {
        const auto width = static_cast<int>(table_of(use, job.lookup).width);
        const bool fits = is_aligned(term.upstream, job.dtype);
        block.list.append({term.upstream, width}, fits);
        if (!fits && width % step_columns == 0) {
            atomicOr(&block.has_misfit, 1U);
        }
    }
}

TBE_DEVICE void measure_rows(const resolving_job &job, measures &block) {
    unsigned largest = 0;
    block.list.share_out<step_loads>([&](auto group, const upstream_row &row) {
        group.for_each_share(row.width, [&](const auto &share) {
            const auto values = share.read(row.values, job.dtype);
            TBE_UNROLL
            for (const float value : values.at) {
                largest = max(largest, tbe_magnitude_bits(value));
            }
        });
    });
    atomicMax(&block.largest_upstream, largest);
}

__global__ void __launch_bounds__(block_threads)
    resolve_terms(const __grid_constant__ resolving_job job) {
    __shared__ measures block;
    if (job.part.header->has_failed) {
        return;
    }
    if (threadIdx.x == 0) {
        block.list.clear();
        block.largest_upstream = block.largest_factor = block.has_misfit = 0;
    }
    __syncthreads();
    if (thread_index() < job.lookup.num_ids) {
        resolve_term(job, thread_index(), block);
    }
    __syncthreads();
    measure_rows(job, block);
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicMax(&job.header->largest_upstream, block.largest_upstream);
        atomicMax(&job.header->largest_factor, block.largest_factor);
        if (block.has_misfit) {
            atomicOr(&job.header->has_misfit, 1U);
        }
    }
}

template <class Element> void advance(Element *&array, int64_t count) {
    array = array ? array + count : nullptr;
}

/* Moves a view of the workspace on to the next micro-batch's part. */
void pass_over(const tbe_lookup &lookup, workspace &part) {
    part.first_position += lookup.num_ids;
    advance(part.used_ids, lookup.num_bags);
    advance(part.wins.data, lookup.num_ids * part.wins.id_bytes);
    advance(part.uses, lookup.num_ids);
    advance(part.terms, lookup.num_ids);
    advance(part.wide_keys, lookup.num_ids);
    advance(part.keys.current, lookup.num_ids);
    advance(part.positions.current, lookup.num_ids);
}

} // namespace

tbe_status list_terms(const tbe_call &call, const tbe_sources &sources, const char *weights,
                      const fused_workspace &space) {
    TBE_TRY(check(cudaMemsetAsync(space.header, 0, space.list.zeroed_bytes, stream_of(call)),
                  "clear the workspace"));
    workspace part = space.list;
    for (int64_t i = 0; i < sources.count; i++) {
        const tbe_source &source = sources.each[i];
        TBE_TRY(list_uses(call, source.lookup, part));
        TBE_TRY(mark_winners(call, source.lookup, weights, part.wins, &part.header->has_failed));
        if (source.lookup.num_ids > 0) {
            const resolving_job job = {lookup_on_device(*call.layout, source.lookup),
                                       part,
                                       space.header,
                                       static_cast<const char *>(source.upstream.data),
                                       source.upstream.dtype,
                                       static_cast<uint16_t>(i)};
            TBE_TRY(launch(resolve_terms, source.lookup.num_ids, call, job));
        }
        pass_over(source.lookup, part);
    }
    return TBE_OK;
}

} // namespace tbe_cuda
