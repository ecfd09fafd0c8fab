#pragma once
#include "accelc/common.h"

template <typename T, typename Address = uintptr_t>
class CoreLocalMem {
    T* pointer_;

public:
    FORCE_INLINE CoreLocalMem(Address address) : pointer_(reinterpret_cast<T*>(address)) {}
    FORCE_INLINE CoreLocalMem(T* pointer) : pointer_(pointer) {}
    FORCE_INLINE T* get_unsafe_ptr() const { return pointer_; }
    FORCE_INLINE Address get_address() const { return reinterpret_cast<Address>(pointer_); }
    FORCE_INLINE T& operator[](uint32_t index) const { return pointer_[index]; }
    FORCE_INLINE T& operator*() const { return *pointer_; }
    FORCE_INLINE T* operator->() const { return pointer_; }
    FORCE_INLINE CoreLocalMem& operator+=(int32_t count) { return pointer_ += count, *this; }
    FORCE_INLINE CoreLocalMem& operator-=(int32_t count) { return pointer_ -= count, *this; }
    FORCE_INLINE CoreLocalMem& operator++() { return *this += 1; }
    FORCE_INLINE CoreLocalMem& operator--() { return *this -= 1; }
    FORCE_INLINE CoreLocalMem operator++(int) { return pointer_++; }
    FORCE_INLINE CoreLocalMem operator--(int) { return pointer_--; }
    FORCE_INLINE CoreLocalMem operator+(int32_t count) const { return pointer_ + count; }
    FORCE_INLINE CoreLocalMem operator-(int32_t count) const { return pointer_ - count; }
    FORCE_INLINE int32_t operator-(const CoreLocalMem& other) const { return pointer_ - other.pointer_; }
    FORCE_INLINE bool operator==(const CoreLocalMem& other) const { return pointer_ == other.pointer_; }
    FORCE_INLINE bool operator<(const CoreLocalMem& other) const { return pointer_ < other.pointer_; }
    FORCE_INLINE bool operator>(const CoreLocalMem& other) const { return other < *this; }
    FORCE_INLINE bool operator<=(const CoreLocalMem& other) const { return !(other < *this); }
    FORCE_INLINE bool operator>=(const CoreLocalMem& other) const { return !(*this < other); }
    FORCE_INLINE explicit operator bool() const { return pointer_; }
};

namespace accelc {
// The vendor's locks only tell its debugging tools who uses the memory. The watcher needs no telling.
template <typename Element>
struct Lock {
    uintptr_t address;
    template <typename T = Element>
    FORCE_INLINE CoreLocalMem<T> get_ptr() const { return address; }
};
}  // namespace accelc
