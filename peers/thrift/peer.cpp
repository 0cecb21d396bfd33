// Benchmarks the RPC workloads of `bench` with Apache Thrift: `peer SERVER PROTOCOL CORES`. It forks a server on
// loopback, pins the two processes to one core or to two, and prints rows in the format of `bench`.

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <thrift/protocol/TBinaryProtocol.h>
#include <thrift/protocol/TCompactProtocol.h>
#include <thrift/server/TNonblockingServer.h>
#include <thrift/server/TSimpleServer.h>
#include <thrift/server/TThreadedServer.h>
#include <thrift/transport/TBufferTransports.h>
#include <thrift/transport/TNonblockingServerSocket.h>
#include <thrift/transport/TServerSocket.h>
#include <thrift/transport/TSocket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "Echo.h"

using namespace apache::thrift;
using namespace protocol;
using namespace transport;
using std::make_shared;

constexpr long KEY_COUNT = 10000, VALUE_BYTES = 100, MAX_IN_FLIGHT = 256;

struct Store : EchoIf {
  std::unordered_map<int64_t, std::string> values;
  int64_t echo(int64_t word) override { return word; }
  void get(std::string& value, int64_t key) override { value = values.at(key); }
  void multi_get(std::string& concatenated, const std::vector<int64_t>& keys) override {
    concatenated.reserve(keys.size() * VALUE_BYTES);
    for (auto key : keys) concatenated += values.at(key);
  }
  void put(int64_t key, const std::string& value) override { values[key] = value; }
};

// Reports the server's ephemeral port to the client.
struct PortReporter : server::TServerEventHandler {
  std::function<void()> report_port;
  void preServe() override { report_port(); }
};

void require(bool condition) {
  if (!condition) {
    fputs("a call gave a wrong result\n", stderr);
    exit(1);
  }
}

void pin_to_cpu(int cpu_index) {
  cpu_set_t allowed, selected;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&selected);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &allowed) && cpu_index-- == 0) CPU_SET(cpu, &selected);
  sched_setaffinity(0, sizeof selected, &selected);
}

// Keeps `in_flight` calls outstanding, and prints the median of five runs after a warm-up run.
template <class Start, class Finish>
void measure(const char* name, long count, long in_flight, Start start, Finish finish) {
  double samples[6];
  for (double& sample : samples) {
    const auto start_time = std::chrono::steady_clock::now();
    for (long i = 0; i < count + in_flight - 1; i++) {
      if (i < count) start(i);
      if (i >= in_flight - 1) finish(i - in_flight + 1);
    }
    sample = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start_time).count() / count;
  }
  std::sort(samples + 1, samples + 6);
  printf("%s %.2f\n", name, samples[3]);
}

template <class Protocol, class Factory> void serve(const std::string& server_kind, int port_pipe) {
  auto processor = make_shared<EchoProcessorT<Protocol>>(make_shared<Store>());
  auto port_reporter = make_shared<PortReporter>();
  auto run_server = [&](auto&& server, auto get_port) {
    port_reporter->report_port = [&] {
      const int port = get_port();
      require(write(port_pipe, &port, sizeof port) > 0);
    };
    server.setServerEventHandler(port_reporter);
    server.serve();
  };
  if (server_kind == "nonblocking") {
    auto socket = make_shared<TNonblockingServerSocket>("127.0.0.1", 0);
    return run_server(server::TNonblockingServer(processor, make_shared<Factory>(), socket),
                      [&] { return socket->getListenPort(); });
  }
  auto socket = make_shared<TServerSocket>("127.0.0.1", 0);
  auto buffered = make_shared<TBufferedTransportFactory>();
  auto get_port = [&] { return socket->getPort(); };
  if (server_kind == "threaded")
    return run_server(server::TThreadedServer(processor, socket, buffered, make_shared<Factory>()), get_port);
  run_server(server::TSimpleServer(processor, socket, buffered, make_shared<Factory>()), get_port);
}

template <class Protocol, class Factory> void run_benchmarks(const std::string& server_kind, int core_count) {
  int pipe_fds[2], port;
  require(pipe(pipe_fds) == 0);
  if (fork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pin_to_cpu(core_count - 1);
    return serve<Protocol, Factory>(server_kind, pipe_fds[1]);
  }
  pin_to_cpu(0);
  close(pipe_fds[1]);
  require(read(pipe_fds[0], &port, sizeof port) > 0);
  auto socket = make_shared<TSocket>("127.0.0.1", port);
  std::shared_ptr<TBufferBase> stream = make_shared<TBufferedTransport>(socket, 65536);
  if (server_kind == "nonblocking") stream = make_shared<TFramedTransport>(socket);
  stream->open();
  EchoClientT<Protocol> client(make_shared<Protocol>(stream));

  for (long key = 0; key < KEY_COUNT; key++) client.put(key, std::string(VALUE_BYTES, char(key)));
  auto make_key = [](long number) { return number * 7919 % KEY_COUNT; };
  auto send_echo = [&](long word) { client.send_echo(word); };
  auto check_echo = [&](long word) { require(client.recv_echo() == word); };
  std::string value;
  std::vector<int64_t> keys(10);
  measure("call_8", 2000, 1, send_echo, check_echo);
  measure("call_rate", 20000, MAX_IN_FLIGHT, send_echo, check_echo);
  measure("kv_get", 2000, 1, [&](long i) { client.send_get(make_key(i)); }, [&](long i) {
    client.recv_get(value);
    require(value == std::string(VALUE_BYTES, char(make_key(i))));
  });
  measure("kv_multi_get", 20000, MAX_IN_FLIGHT, [&](long i) {
    for (int index = 0; index < 10; index++) keys[index] = make_key(10 * i + index);
    client.send_multi_get(keys);
  }, [&](long i) {
    client.recv_multi_get(value);
    for (int index = 0; index < 10; index++)
      require(value.at((index + 1) * VALUE_BYTES - 1) == char(make_key(10 * i + index)));
  });
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("Usage: peer simple|threaded|nonblocking binary|compact 1|2\n", stderr);
    return 2;
  }
  GlobalOutput.setOutputFunction([](const char*) {});
  const int core_count = atoi(argv[3]);
  if (argv[2] == std::string("compact")) {
    run_benchmarks<TCompactProtocolT<TBufferBase>, TCompactProtocolFactoryT<TBufferBase>>(argv[1], core_count);
  } else {
    run_benchmarks<TBinaryProtocolT<TBufferBase>, TBinaryProtocolFactoryT<TBufferBase>>(argv[1], core_count);
  }
}
