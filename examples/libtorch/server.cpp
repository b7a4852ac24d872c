// Serves an exported PyTorch model on several threads, in a process without Python.
//
//   server MODEL REQUESTS [THREADS [DEVICE]]
//
// MODEL is an AOTInductor package, named *.pt2, or else a TorchScript file. A real server gets its
// requests from outside. This one reads a list of (inputs, Python's answer) that torch.save wrote,
// and reports how far its own answers are from those. examples/dlrm/export.py writes both files.
#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <tbe/torch.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <iostream>
#include <thread>

namespace {

using Tensors = std::vector<at::Tensor>;
using Model = std::function<at::Tensor(const Tensors &)>;

struct Request {
    Tensors inputs;
    at::Tensor expected; // undefined where Python had no answer
    at::Tensor answer;
    std::string error;
};

// A package runs as many calls at once as it has runners. They share one copy of the tables. With
// fewer than there are threads, a failed request could leave a thread waiting for ever.
Model load_package(const std::string &path, size_t threads, c10::Device device) {
    const auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(
        path, "model", /*run_single_threaded=*/false, /*num_runners=*/threads, device.index());
    return [package](const Tensors &inputs) { return package->run(inputs).at(0); };
}

Model load_script(const std::string &path, c10::Device device) {
    const auto module = std::make_shared<torch::jit::Module>(torch::jit::load(path, device));
    return [module](const Tensors &inputs) {
        return module->forward({inputs.begin(), inputs.end()}).toTensor();
    };
}

std::vector<Request> read_requests(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
        throw std::runtime_error("cannot open " + path);
    }
    const c10::IValue list = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}});
    std::vector<Request> requests;
    for (const c10::IValue &entry : list.toListRef()) {
        const auto &pair = entry.toTupleRef().elements();
        Request &request = requests.emplace_back();
        for (const c10::IValue &input : pair.at(0).toTupleRef().elements()) {
            request.inputs.push_back(input.toTensor());
        }
        request.expected = pair.at(1).isNone() ? at::Tensor() : pair.at(1).toTensor();
    }
    return requests;
}

// A bad request fails alone, with a message that names the id and its table.
void answer(const Model &model, c10::Device device, Request &request) {
    try {
        const c10::InferenceMode inference;
        c10::OptionalStreamGuard stream;
        if (device.is_cuda()) { // a lookup waits for its stream, so requests should not share one
            stream.reset_stream(
                c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
        }
        Tensors inputs;
        for (const at::Tensor &input : request.inputs) {
            inputs.push_back(input.to(device));
        }
        request.answer = tbe_torch_checked([&] { return model(inputs); }).cpu();
    } catch (const std::exception &error) {
        request.error = error.what();
    }
}

void serve(const Model &model, c10::Device device, size_t threads, std::vector<Request> &requests) {
    std::atomic<size_t> next{0};
    std::vector<std::thread> workers;
    while (workers.size() < threads) {
        workers.emplace_back([&] {
            at::init_num_threads();
            for (size_t index = next++; index < requests.size(); index = next++) {
                answer(model, device, requests[index]);
            }
        });
    }
    for (std::thread &worker : workers) {
        worker.join();
    }
}

double distance_from_python(const Request &request) {
    if (!request.expected.defined() || request.answer.sizes() != request.expected.sizes()) {
        return INFINITY;
    }
    const auto distance = request.answer.sub(request.expected).abs().max().item<double>();
    return std::isnan(distance) ? INFINITY : distance;
}

void report(const std::vector<Request> &requests) {
    size_t answered = 0;
    double distance = 0;
    for (size_t index = 0; index < requests.size(); index++) {
        if (requests[index].answer.defined()) {
            answered++;
            distance = std::max(distance, distance_from_python(requests[index]));
        } else {
            std::cout << "Request " << index << " failed: " << requests[index].error << '\n';
        }
    }
    std::cout << "Answered " << answered << " of " << requests.size()
              << " requests. The largest difference from Python is " << distance << '\n';
}

} // namespace

int main(int argc, char **argv) try {
    char *rest = nullptr;
    const size_t threads = argc > 3 ? std::strtoul(argv[3], &rest, 10) : 4;
    if (argc < 3 || argc > 5 || (rest && *rest) || threads < 1 || threads > 1024) {
        std::cerr << "Usage: " << argv[0] << " MODEL REQUESTS [THREADS [cpu|cuda:N]]\n";
        return 2;
    }
    if (const char *failure = tbe_torch_register()) {
        throw std::runtime_error(failure);
    }
    at::set_num_threads(1); // the requests already keep the cores busy

    const std::string path = argv[1];
    const c10::Device device(argc > 4 ? argv[4] : "cpu");
    const Model model =
        path.ends_with(".pt2") ? load_package(path, threads, device) : load_script(path, device);
    std::vector<Request> requests = read_requests(argv[2]);
    serve(model, device, threads, requests);
    report(requests);
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
