// The path for weights that fit on chip: one cooperative kernel runs all steps, with a barrier after each.
//
// A block owns 8 units, and keeps their weights in shared memory. Its work in a step is tiles of 8 rows by those
// units. Where the GPU has room for several copies of the weights, blockIdx.y deals the tiles out among them.
//
// A block takes up to 4 tiles at a time. Its warps form 4 crews, with a warp for each gate. A tile gets 1, 2 or 4
// crews, whose lanes split the depth of the product. Then one thread for each row and unit adds their sums, and does
// the rest.
#pragma once

#include <cooperative_groups.h>

#include "cuda/device.cuh"
#include "cuda/passes.cuh"

namespace returnn_tf::cuda {

constexpr int kWarp = 32, kCrews = 4, kBlockThreads = kCrews * kGates * kWarp;
constexpr int kTileRows = 8, kTileUnits = 8, kTileCells = kTileRows * kTileUnits;
constexpr int kQuad = 4;  // floats in one load
static_assert(kTileCells == 2 * kWarp && kCrews * kTileCells <= kBlockThreads);

// Adds up the lanes' copies of each sum. In each round a lane keeps half of its sums, and hands the others to its
// partner. In the end, lane l has the totals 2l and 2l + 1 in its first two places.
template <int kDistance = kWarp / 2>
__device__ __forceinline__ void add_lanes(float (&sums)[kTileCells], int lane) {
  constexpr int kHalf = 2 * kDistance;
  const bool keeps_upper = lane & kDistance;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const float lower = sums[i], upper = sums[i + kHalf];
    sums[i] = (keeps_upper ? upper : lower) + __shfl_xor_sync(~0u, keeps_upper ? lower : upper, kDistance);
  }
  if constexpr (kDistance > 1) add_lanes<kDistance / 2>(sums, lane);
}

// By one whole warp: tile [8, 8] = factor [rows, depth] @ transposed weights [8, depth], over the share `part` of
// `parts` of the depth. Further rows are not read. Sizes and strides count quads.
__device__ __forceinline__ void multiply_tile(const float4* factor, int stride, int rows, const float4* weights,
                                              int depth, int part, int parts, float* tile) {
  const int lane = threadIdx.x % kWarp;
  float sums[kTileCells] = {};
#pragma unroll 1
  for (int k = part * kWarp + lane; k < depth; k += parts * kWarp) {
    float4 a[kTileRows];
#pragma unroll
    for (int row = 0; row < kTileRows; ++row) a[row] = row < rows ? factor[row * stride + k] : float4{};
#pragma unroll
    for (int unit = 0; unit < kTileUnits; ++unit) {
      const float4 b = weights[unit * depth + k];
#pragma unroll
      for (int row = 0; row < kTileRows; ++row) {
        float& sum = sums[row * kTileUnits + unit];
        sum = fmaf(a[row].w, b.w, fmaf(a[row].z, b.z, fmaf(a[row].y, b.y, fmaf(a[row].x, b.x, sum))));
      }
    }
  }
  add_lanes(sums, lane);
  tile[2 * lane] = sums[0];
  tile[2 * lane + 1] = sums[1];
}

// weights: [4, 8, N], with 0 for units beyond N.
template <typename Pass>
__device__ __forceinline__ void load_weights(const Pass& pass, float* weights) {
  const int n = pass.units;
  for (int i = threadIdx.x; i < kGates * n * kTileUnits; i += kBlockThreads) {
    const int own = i % kTileUnits, k = i / kTileUnits % n, gate = i / kTileUnits / n;
    const int unit = blockIdx.x * kTileUnits + own;
    weights[(gate * kTileUnits + own) * n + k] = unit < n ? pass.weight(gate, unit, k) : 0.0f;
  }
  __syncthreads();
}

// By the whole block: `count` of its tiles, from its `first` on.
template <typename Pass>
__device__ __forceinline__ void run_tiles(const Pass& pass, Step step, int first, int count, const float4* weights) {
  __shared__ float tiles[kCrews][kGates][kTileCells];
  const auto first_row_of = [&](int tile) { return int((first + tile) * gridDim.y + blockIdx.y) * kTileRows; };
  const int crews_per_tile = kCrews / count, quads = pass.units / kQuad;
  const Factor factor = pass.factor(step);

  const int tile = threadIdx.x / kTileCells, cell = threadIdx.x % kTileCells;
  const int row = first_row_of(tile) + cell / kTileUnits, unit = blockIdx.x * kTileUnits + cell % kTileUnits;
  const bool has_cell = tile < count && row < step.rows && unit < pass.units;
  typename Pass::Operands operands = {};
  if (has_cell) operands = pass.fetch(step, row, unit);

  const int gate = threadIdx.x / kWarp % kGates, crew = threadIdx.x / kWarp / kGates;
  const int crew_tile = crew / crews_per_tile, crew_row = first_row_of(crew_tile);
  if (crew_tile < count && crew_row < factor.rows) {
    const int stride = Pass::kIsBackward ? kGates * quads : quads, column = Pass::kIsBackward ? gate * quads : 0;
    multiply_tile(reinterpret_cast<const float4*>(factor.data) + Index(crew_row) * stride + column, stride,
                  factor.rows - crew_row, weights + gate * kTileUnits * quads, quads, crew % crews_per_tile,
                  crews_per_tile, tiles[crew][gate]);
  }
  __syncthreads();

  if (has_cell) {
    Gates<float> sums = {};
    for (int part = 0; part < crews_per_tile && row < factor.rows; ++part) {
      const auto& share = tiles[tile * crews_per_tile + part];
      sums.candidate += share[0][cell];
      sums.input += share[1][cell];
      sums.forget += share[2][cell];
      sums.output += share[3][cell];
    }
    pass.finish(step, row, unit, operands, sums);
  }
  __syncthreads();
}

// Blocks read what others wrote a step before, so no pointer of the pass may be __restrict__ or read through __ldg.
template <typename Pass>
__global__ void __launch_bounds__(kBlockThreads, 1) persistent_kernel(const Pass pass, const Step* steps, int count) {
  extern __shared__ float4 weights[];
  load_weights(pass, reinterpret_cast<float*>(weights));
  const int copy = blockIdx.y, copies = gridDim.y;
  for (int i = 0; i < count; ++i) {
    const Step step = steps[Pass::kIsBackward ? count - 1 - i : i];
    const int tiles = (step.rows + kTileRows - 1) / kTileRows, own_tiles = (tiles - copy + copies - 1) / copies;
    for (int first = 0; first < own_tiles; first += kCrews) {
      run_tiles(pass, step, first, min(kCrews, own_tiles - first), weights);
    }
    cooperative_groups::this_grid().sync();
  }
}

// Returns false, and queues nothing, if the weights do not fit. `steps` is the plan's table on the GPU, and not empty.
template <typename Pass>
bool run_persistent(Device& device, Pass pass, const Plan& plan, const Step* steps) {
  if (pass.units % kQuad != 0 || !device.attribute(cudaDevAttrCooperativeLaunch)) return false;
  const auto kernel = persistent_kernel<Pass>;
  cudaFuncAttributes needs;
  check(cudaFuncGetAttributes(&needs, kernel), "load the persistent kernel");
  const size_t bytes = sizeof(float) * kGates * kTileUnits * pass.units;
  if (bytes + needs.sharedSizeBytes > size_t(device.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin))) return false;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), "reserve shared memory");

  // A block takes all registers of a multiprocessor, and all blocks must run at once.
  const int blocks = ceil_div(pass.units, kTileUnits), room = device.attribute(cudaDevAttrMultiProcessorCount);
  const int copies = std::min<int>(room / blocks, ceil_div(plan.first_rows(), kTileRows));
  if (copies == 0) return false;
  int count = plan.steps.size();
  void* arguments[] = {&pass, &steps, &count};
  const cudaError_t status =
      cudaLaunchCooperativeKernel(kernel, dim3(blocks, copies), dim3(kBlockThreads), arguments, bytes, device.stream);
  if (status == cudaErrorCooperativeLaunchTooLarge) {  // this process has only a part of the GPU
    cudaGetLastError();
    return false;
  }
  check(status, "start the persistent kernel");
  return true;
}

}  // namespace returnn_tf::cuda
