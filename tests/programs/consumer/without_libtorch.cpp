// The operator library links and loads with no libtorch, and says that it lacks one.
#include <cstdio>
#include <tbe/torch.h>

int main() {
    int kept = 0;
    if (&tbe_torch_checked([&]() -> int & { return kept; }) != &kept) {
        return 1;
    }
    return std::puts(tbe_torch_checked(tbe_torch_register)) < 0;
}
