// Run each operation with the CPU's kernel, on CPU tensors that point to the device's memory.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "device.h"

namespace hostsim {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using std::optional;

const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
const c10::DispatchKeySet kCpuKeys(c10::DispatchKey::CPU);

Tensor empty(IntArrayRef sizes, optional<c10::ScalarType> type, optional<c10::Layout>, optional<c10::Device>,
             optional<bool>, optional<c10::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, allocator(), kKeys, c10::dtype_or_default(type), format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, optional<c10::ScalarType> type,
                     optional<c10::Layout>, optional<c10::Device>, optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, allocator(), kKeys, c10::dtype_or_default(type));
}

Tensor alias_on_cpu(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_privateuseone()) {
    return tensor;
  }
  c10::DataPtr data(tensor.storage().mutable_data(), c10::kCPU);
  c10::Storage storage({}, tensor.storage().nbytes(), std::move(data), c10::GetCPUAllocator(), /*resizable=*/true);
  Tensor alias = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), kCpuKeys, tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return alias;
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool /*non_blocking*/) {
  if (!hostsim_settings.skips_work || !target.is_floating_point()) {
    alias_on_cpu(target).copy_(alias_on_cpu(source));
  } else if (target.is_cpu()) {
    target.zero_();
  }
  return target;
}

Tensor copy_to_device(const Tensor& tensor) {
  return copy_from(tensor, empty_strided(tensor.sizes(), tensor.strides(), tensor.scalar_type(), {}, {}, {}), false);
}

// One operation's tensors: each one on the device, and its alias on the CPU.
class Aliases {
 public:
  void move_to_cpu(c10::IValue& value) {
    if (value.isTensor()) {
      value = add(value.toTensor());
    } else if (value.isDevice()) {
      value = c10::Device(c10::kCPU);
    } else if (value.isList()) {  // the caller still has this list
      auto items = value.toList().copy();
      for (size_t index = 0; index < items.size(); ++index) {
        c10::IValue item = items.get(index);
        move_to_cpu(item);
        items.set(index, std::move(item));
      }
      value = items;
    }
  }

  // A kernel may resize its `out` argument, and the alias then has memory of its own.
  void follow_resizes() const {
    for (const auto& [tensor, alias] : pairs_) {
      if (tensor.sizes() != alias.sizes() || tensor.storage().data() != alias.storage().data()) {
        Tensor resized = copy_to_device(alias);
        tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(resized.storage());
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(resized.sizes(), resized.strides(), 0);
      }
    }
  }

  void move_to_device(c10::IValue& value) const {
    if (value.isTensor() && value.toTensor().defined()) {
      auto known = std::ranges::find_if(pairs_, [&](const auto& pair) { return pair.second.is_same(value.toTensor()); });
      value = known == pairs_.end() ? copy_to_device(value.toTensor()) : known->first;
    }
  }

 private:
  Tensor add(const Tensor& tensor) {
    bool is_ours = tensor.defined() && tensor.is_privateuseone();
    return is_ours ? pairs_.emplace_back(tensor, alias_on_cpu(tensor)).second : tensor;
  }

  std::vector<std::pair<Tensor, Tensor>> pairs_;
};

// Most operations end in a call that only fills a tensor of the right size. That tensor, if it holds floats.
optional<Tensor> only_result(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  for (size_t index = 0; index < arguments.size() && schema.returns().size() == 1; ++index) {
    const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
    if (alias && alias->isWrite() && arguments[index].isTensor()) {
      const Tensor& result = arguments[index].toTensor();
      return result.is_floating_point() && result.numel() ? optional(result) : std::nullopt;
    }
  }
  return std::nullopt;
}

void run_on_cpu(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  TORCH_CHECK(hostsim_settings.has_kernels, "hostsim error: no kernel image is available for execution on the device");
  size_t count = operation.schema().arguments().size(), first = stack->size() - count;
  if (hostsim_settings.skips_work) {
    if (auto result = only_result(operation.schema(), torch::jit::last(*stack, count))) {
      stack->resize(first);
      stack->emplace_back(*result);
      return;
    }
  }
  Aliases aliases;
  std::for_each(stack->begin() + first, stack->end(), [&](auto& value) { aliases.move_to_cpu(value); });
  operation.redispatchBoxed(kCpuKeys, stack);
  aliases.follow_resizes();
  std::for_each(stack->begin() + first, stack->end(), [&](auto& value) { aliases.move_to_device(value); });
}

// The CPU's kernel makes its result by itself, so `run_on_cpu` could not skip it.
Tensor relu(const Tensor& input) {
  return input.clamp_min(0);
}

Tensor& set_storage(Tensor& tensor, c10::Storage storage, int64_t offset, IntArrayRef sizes, IntArrayRef strides) {
  auto* inner = tensor.unsafeGetTensorImpl();
  inner->set_storage_keep_dtype(std::move(storage));
  inner->set_sizes_contiguous(sizes);
  inner->set_sizes_and_strides(sizes, strides.empty() ? tensor.strides().vec() : strides.vec(), offset);
  return tensor;
}

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("relu", relu);
  // A view must share its storage, which `run_on_cpu` would copy.
  library.impl("view", at::native::view);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  // PyTorch's own versions of these would not reach the fallback whole.
  for (const char* name : {"convolution", "convolution_backward", "native_layer_norm", "native_group_norm"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
  }
}

}  // namespace hostsim
