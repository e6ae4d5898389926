#include "bench/program/server.h"

#include <benchmark/benchmark.h>

#include <exception>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "bench/program/substitutes.h"
#include "bench/program/trials.h"

namespace bench {
namespace {

using nlohmann::json;

class JsonReporter : public benchmark::BenchmarkReporter {
 public:
  explicit JsonReporter(json& figures) : figures_(figures) {}

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    figures_["seconds"] = runs.at(0).GetAdjustedRealTime() / 1e6;
    for (const auto& [name, counter] : runs[0].counters) figures_[name] = counter.value;
  }

 private:
  json& figures_;
};

class Server {
 public:
  explicit Server(Benchmarks& benchmarks) : benchmarks_(benchmarks) {}

  json answer(const json& request) {
    const std::string ask = request.at("ask");
    if (ask == "benchmarks") return list();
    if (ask == "time") return time(benchmarks_.named(request.at("name")));
    if (ask == "outputs") return outputs(benchmarks_.named(request.at("name")));
    if (ask == "kernels") return {{"kernels", trials(request).kernels()}};
    if (ask == "check") {
      return {{"difference", trials(request).first_difference(candidates(request).at(0))}};
    }
    if (ask == "race") return race(request);
    throw std::invalid_argument("there is no request named " + ask);
  }

  // The bytes that follow the answer.
  std::vector<std::vector<std::byte>> attached;

 private:
  json list() const {
    json rows = json::array();
    for (const Benchmark& one : benchmarks_.all()) {
      const harness::Workload& workload = one.entry.workload;
      rows.push_back({{"name", one.name},
                      {"group", name_of(one.entry.group)},
                      {"target", one.runner->target()},
                      {"operator", workload.op->name},
                      {"dtype", hq_dtype_name(workload.dtype)},
                      {"shape", {workload.shape.rows, workload.shape.columns}},
                      {"threads", one.threads}});
      if (one.entry.calls > 0) rows.back()["calls"] = one.entry.calls;
    }
    return {{"version", hq_version()}, {"benchmarks", rows}};
  }

  static json time(const Benchmark& wanted) {
    json figures{{"kernels", kernels_of(*wanted.runner, wanted.entry.workload)}};
    JsonReporter reporter(figures);
    benchmark::RunSpecifiedBenchmarks(&reporter, "^" + wanted.name + "/iterations");
    if (!wanted.failure.empty()) throw std::runtime_error(wanted.failure);
    return figures;
  }

  json outputs(const Benchmark& wanted) {
    attached = wanted.runner->outputs(wanted.entry.workload);
    json sizes = json::array();
    for (const std::vector<std::byte>& output : attached) sizes.push_back(output.size());
    return {{"attached", sizes}};
  }

  json race(const json& request) {
    json rows = json::array();
    for (const auto& [name, times] :
         trials(request).race(candidates(request), request.at("thorough"))) {
      rows.push_back({{"workload", name}, {"copies", times.copies}, {"calls", times.calls}});
    }
    return {{"races", rows}};
  }

  Trials& trials(const json& request) {
    const std::string target = request.at("target");
    return trials_.try_emplace(target, benchmarks_.runner_of(target)).first->second;
  }

  // They are kept, since a GPU would otherwise load each again.
  std::vector<Substitute> candidates(const json& request) {
    std::vector<Substitute> loaded;
    for (const json& one : request.at("candidates")) {
      Substitute& kept = candidates_[request.at("kernel").dump() + one.dump()];
      if (!kept) kept = load_candidate(request.at("kernel"), one.at("library"), one.at("tasks"));
      loaded.push_back(kept);
    }
    return loaded;
  }

  Benchmarks& benchmarks_;
  std::map<std::string, Trials> trials_;
  std::map<std::string, Substitute> candidates_;
};

}  // namespace

void serve(Benchmarks& benchmarks) {
  Server server(benchmarks);
  for (std::string line; std::getline(std::cin, line);) {
    json answer;
    try {
      answer = server.answer(json::parse(line));
    } catch (const std::exception& error) {
      answer = {{"error", error.what()}};
    }
    std::cout << answer.dump(-1, ' ', false, json::error_handler_t::replace) << '\n';
    for (const std::vector<std::byte>& bytes : std::exchange(server.attached, {})) {
      std::cout.write(reinterpret_cast<const char*>(bytes.data()),
                      static_cast<std::streamsize>(bytes.size()));
    }
    std::cout.flush();
  }
}

}  // namespace bench
