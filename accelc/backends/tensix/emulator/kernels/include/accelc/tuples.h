// Several tensors at once. A kernel that names these also gets the library's own definitions.
#pragma once
#include "api/tensor/tensor_accessor.h"

namespace std {
inline namespace __1 {
template <typename...>
class tuple;
template <typename, size_t>
struct array;
}  // namespace __1
}  // namespace std

template <uint32_t count, uint32_t first, typename... Earlier>
constexpr auto make_tensor_accessor_args_tuple() {
    if constexpr (count == 0) {
        return std::tuple<Earlier...>{};
    } else {
        using Args = TensorAccessorArgs<first>;
        return make_tensor_accessor_args_tuple<count - 1, Args::next_compile_time_args_offset(), Earlier..., Args>();
    }
}

template <typename... Args>
FORCE_INLINE auto make_tensor_accessor_tuple(const std::tuple<Args...>&, uint32_t first_address) {
    return std::tuple<TensorAccessor<Args>...>{TensorAccessor(Args{}, get_arg_val<uint32_t>(first_address++))...};
}

// An accessor of any type, so that a kernel can choose among several at run time.
class AbstractTensorAccessorWrapper {
    const void* accessor_ = nullptr;
    uint64_t (*locate_)(const void*, uint32_t, uint32_t) = nullptr;

public:
    AbstractTensorAccessorWrapper() = default;
    template <typename Args>
    AbstractTensorAccessorWrapper(const TensorAccessor<Args>& accessor) :
        accessor_(&accessor), locate_([](const void* it, uint32_t page, uint32_t offset) {
            return static_cast<const TensorAccessor<Args>*>(it)->get_noc_addr(page, offset);
        }) {}
    FORCE_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return locate_(accessor_, page, offset);
    }
};

template <typename... Accessors>
FORCE_INLINE auto make_abstract_tensor_accessor_wrappers(const std::tuple<Accessors...>& accessors) {
    using Wrappers = std::array<AbstractTensorAccessorWrapper, sizeof...(Accessors)>;
    return apply([](const auto&... each) { return Wrappers{each...}; }, accessors);
}
