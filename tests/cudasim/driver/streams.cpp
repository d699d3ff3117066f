// Streams, events and graphs.
#include <thread>
#include <utility>

#include "driver.h"

struct CUgraph_st {
  CUstream origin;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  std::vector<Work> nodes = {};   // in the order of capture, which respects every dependency
  const char* spoiled = nullptr;  // why
  CUgraph parent = nullptr;       // if it is the body of a conditional node
  std::set<u64> unused = {};      // its conditional handles that no node has taken
  std::vector<CUgraphNode> last = {};  // what the next captured node will follow
  CUgraphNode loose = nullptr;         // a node that was added by hand, and that the capture does not yet follow
  bool has_conditional = false;
  std::weak_ptr<void> instantiation = {};
};

struct CUgraphNode_st {
  CUgraph bodies[2];
};

struct CUgraphExec_st {
  CUcontext context;
  std::shared_ptr<std::vector<Work>> nodes;
};

struct CUevent_st {
  CUcontext context;
  bool timed;
  CUstream stream = nullptr;
  u64 position = 0;  // how much of the stream's work comes before it
  bool polled = false;
  CUgraph capture = nullptr;
};

namespace {

auto& streams = *new std::set<CUstream>;  // never freed, since work outlives a destroyed stream
auto& captures = *new std::set<CUgraph>;
auto& handles = *new std::set<void*>;  // events, graphs and executable graphs

template <class Object>
Object* born(Object* object) {
  handles.insert(object);
  return object;
}

template <class Object>
Object* alive(Object* object) {
  REQUIRE(handles.count(object), CUDA_ERROR_INVALID_HANDLE, "the handle is not alive");
  return object;
}

template <class Object>
void destroy(Object* object) {
  handles.erase(alive(object));
  delete object;
}

CUstream new_stream(bool blocking) { return *streams.insert(new CUstream_st{current_context(), blocking}).first; }

bool is_legacy(CUstream stream) { return stream == stream->context->legacy_stream; }

u64 finished(CUstream stream) { return stream->submitted - stream->queue.size(); }

constexpr int GRAPH_BYTES = 64 << 10;

u32& value_of(u64 handle) {
  Allocation* found = find_allocation(handle);
  REQUIRE(found, CUDA_ERROR_INVALID_VALUE, "there is no such conditional handle");
  return *reinterpret_cast<u32*>(found->data);
}

void run_body(CUgraph body) {
  for (const Work& node : body->nodes) {
    if (node.on_submit) node.on_submit();
    node.run();
  }
}

void run_until(CUstream stream, u64 position) {
  while (finished(stream) < position) {
    auto work = std::move(stream->queue.front());
    stream->queue.pop_front();
    try {
      work();
    } catch (const Fault&) {
      stream->queue.clear();  // or one fault would be reported many times
      throw;
    }
  }
}

void append(CUstream stream, std::function<void()> work) {
  stream->queue.push_back(std::move(work));
  stream->submitted++;
}

void make_wait(CUstream waiter, CUstream stream, u64 position) {
  if (finished(stream) < position) append(waiter, [=] { run_until(stream, position); });
}

[[noreturn]] void spoil(CUgraph capture, int status, const char* why) {
  capture->spoiled = why;
  fail(status, "%s", why);
}

CUstream not_capturing(CUstream stream) {
  if (stream->capture) spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
  return stream;
}

// Unfinished work is "not ready" the first time that it is asked about. Then it finishes, so that polling ends.
void poll(CUstream stream, u64 position, bool asked_before) {
  if (finished(stream) < position && !asked_before) throw Fault{CUDA_ERROR_NOT_READY, ""};
  run_until(stream, position);
}

}  // namespace

CUstream find_stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    thread_local std::map<CUcontext, CUstream> own_streams;
    CUcontext context = current_context();
    CUstream& stream = handle == CU_STREAM_PER_THREAD ? own_streams[context] : context->legacy_stream;
    return stream ? stream : stream = new_stream(true);
  }
  REQUIRE(streams.count(handle) && !handle->destroyed, CUDA_ERROR_INVALID_HANDLE, "the stream is not alive");
  current_context();
  return handle;
}

void submit(CUstream stream, Work work) {
  if (stream->capture) {
    REQUIRE(!stream->capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has already failed");
    REQUIRE(!stream->capture->loose, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture does not follow an added node");
    stream->capture->nodes.push_back(std::move(work));
    stream->capture->last = {reinterpret_cast<CUgraphNode>(stream->capture->nodes.size())};
    return;
  }
  for (CUstream other : streams) {  // the legacy stream takes turns with the blocking streams of its context
    bool both_block = other->context == stream->context && other->blocking && stream->blocking;
    if (!both_block || is_legacy(other) == is_legacy(stream)) continue;
    if (other->capture)
      spoil(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would join a capture");
    make_wait(stream, other, other->submitted);
  }
  if (work.on_submit) work.on_submit();
  append(stream, std::move(work.run));
}

void synchronize(CUstream stream) {
  submit(not_capturing(stream), {[] {}});
  count("syncs");
  run_until(stream, stream->submitted);
}

void synchronize(CUcontext context) {
  count("syncs");
  for (CUstream stream : streams) {
    if (stream->context == context) run_until(stream, stream->submitted);
  }
}

void forbid_in_capture() {
  for (CUgraph capture : captures) {
    bool mine = capture->thread == std::this_thread::get_id() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    if (mine || capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL) {
      spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this call is not allowed during a capture");
    }
  }
}

void forbid_in_any_capture(CUcontext context) {
  for (CUgraph capture : captures) {
    if (capture->origin->context != context) continue;
    spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the context has a stream that is being captured");
  }
}

// Streams

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return api([&] { *stream = new_stream(!(flags & CU_STREAM_NON_BLOCKING)); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return api([&] { not_capturing(find_stream(stream))->destroyed = true; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return api([&] { synchronize(find_stream(stream)); });
}

CUresult cuStreamQuery(CUstream handle) {
  return api([&] {
    CUstream stream = not_capturing(find_stream(handle));
    poll(stream, stream->submitted, std::exchange(stream->polled, stream->submitted) == stream->submitted);
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  return api([&] {
    CUstream stream = find_stream(handle);
    if (captures.count(alive(event)->capture)) {
      if (event->capture->parent) spoil(event->capture, CUDA_ERROR_NOT_SUPPORTED, "a conditional body has an event");
      stream->capture = event->capture;
    } else if (event->stream) {
      if (stream->capture)
        spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event is outside the capture");
      make_wait(stream, event->stream, event->position);
    }
  });
}

// Events

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return api([&] { *event = born(new CUevent_st{current_context(), !(flags & CU_EVENT_DISABLE_TIMING)}); });
}

CUresult cuEventDestroy(CUevent event) {
  return api([&] { destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return api([&] {
    CUstream stream = find_stream(handle);
    REQUIRE(alive(event)->context == stream->context, CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
    submit(stream, {[] {}});
    *event = {event->context, event->timed, stream, stream->submitted, false, stream->capture};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return api([&] {
    REQUIRE(!alive(event)->capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
    forbid_in_capture();
    if (!event->stream || finished(event->stream) >= event->position) return;
    count("syncs");
    run_until(event->stream, event->position);
  });
}

CUresult cuEventQuery(CUevent event) {
  return api([&] {
    REQUIRE(!alive(event)->capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
    forbid_in_capture();
    if (event->stream) poll(event->stream, event->position, std::exchange(event->polled, true));
  });
}

// The simulator knows nothing of speed: each piece of work on the stream counts as a microsecond.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return api([&] {
    for (CUevent event : {start, end}) {
      REQUIRE(alive(event)->timed && event->stream, CUDA_ERROR_INVALID_HANDLE, "the event holds no time");
      poll(event->stream, event->position, false);
    }
    *milliseconds = i64(end->position - start->position) * 1e-3f;
  });
}

// Graphs

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return api([&] {
    CUstream stream = find_stream(handle);
    REQUIRE(!is_legacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    stream->capture = *captures.insert(new CUgraph_st{stream, mode, std::this_thread::get_id()}).first;
    count("captures");
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return api([&] {
    CUgraph capture = find_stream(handle)->capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture) *status = capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return api([&] {
    CUgraph capture = find_stream(handle)->capture;
    REQUIRE(capture && capture->origin == find_stream(handle), CUDA_ERROR_ILLEGAL_STATE,
            "no capture began on the stream");
    bool may_end = capture->thread == std::this_thread::get_id() || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    REQUIRE(may_end, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    for (CUstream stream : streams) {
      if (stream->capture == capture) stream->capture = nullptr;
    }
    captures.erase(capture);
    *graph = nullptr;
    REQUIRE(!capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a call was refused: %s", capture->spoiled);
    *graph = capture->parent ? capture : born(capture);  // a body belongs to its node
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return api([&] { destroy(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return api([&] {
    REQUIRE(alive(graph)->unused.empty(), CUDA_ERROR_INVALID_VALUE, "a conditional handle has no node");
    bool is_second = graph->has_conditional && !graph->instantiation.expired();
    REQUIRE(!is_second, CUDA_ERROR_NOT_SUPPORTED, "a graph with conditional nodes has one instantiation at a time");
    reserve(current_context(), GRAPH_BYTES);
    auto nodes = std::make_shared<std::vector<Work>>(graph->nodes);
    graph->instantiation = nodes;
    *executable = born(new CUgraphExec_st{current_context(), nodes});
    count("instantiations");
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* result) {
  return api([&] {
    bool alike = alive(executable)->nodes->size() == alive(graph)->nodes.size();
    *result = {alike ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    if (!alike) throw Fault{CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, ""};
    executable->nodes = std::make_shared<std::vector<Work>>(graph->nodes);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return api([&] {
    reserve(alive(executable)->context, -GRAPH_BYTES);
    destroy(executable);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return api([&] {
    CUstream stream = not_capturing(find_stream(handle));
    REQUIRE(alive(executable)->context == stream->context, CUDA_ERROR_INVALID_VALUE, "the graph is of another context");
    for (const Work& node : *executable->nodes) submit(stream, node);
    count("graph_launches");
  });
}

// Conditional nodes. They can be added only to a graph that is being captured, after all that it has so far.

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode** dependencies, const CUgraphEdgeData** edges, size_t* number) {
  if (CUresult failure = cuStreamIsCapturing(handle, status)) return failure;
  return api([&] {
    static const CUgraphEdgeData plain = {};
    CUgraph capture = *status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? find_stream(handle)->capture : nullptr;
    if (id) *id = u64(capture);
    if (graph) *graph = capture;
    if (dependencies) *dependencies = capture ? capture->last.data() : nullptr;
    if (edges) *edges = &plain;
    if (number) *number = capture ? capture->last.size() : 0;
  });
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph graph, CUcontext context,
                                        unsigned first, unsigned flags) {
  return api([&] {
    REQUIRE(captures.count(graph), CUDA_ERROR_INVALID_VALUE, "the graph is not being captured");
    REQUIRE(context == graph->origin->context, CUDA_ERROR_INVALID_VALUE, "the handle is for another context");
    REQUIRE(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_ERROR_INVALID_VALUE, "the flags are unknown");
    u64 made = *handle = allocate(context, 4).address;  // with no default, its value is undefined
    graph->unused.insert(made);
    CUgraph outermost = graph;
    while (outermost->parent) outermost = outermost->parent;
    if (flags) outermost->nodes.insert(outermost->nodes.begin(), {[=] { value_of(made) = first; }});
  });
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, const CUgraphEdgeData*,
                        size_t number, CUgraphNodeParams* parameters) {
  return api([&] {
    REQUIRE(parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL, CUDA_ERROR_NOT_SUPPORTED, "the node is not simulated");
    REQUIRE(captures.count(graph), CUDA_ERROR_INVALID_VALUE, "the graph is not being captured");
    bool follows = std::vector(dependencies, dependencies + number) == graph->last;
    REQUIRE(follows, CUDA_ERROR_NOT_SUPPORTED, "the node would race with the work captured before it");
    auto [handle, type, size, _, context] = parameters->conditional;
    bool is_loop = type == CU_GRAPH_COND_TYPE_WHILE;
    REQUIRE(is_loop || type == CU_GRAPH_COND_TYPE_IF, CUDA_ERROR_NOT_SUPPORTED, "a switch is not simulated");
    REQUIRE(size == 1 || (size == 2 && !is_loop), CUDA_ERROR_INVALID_VALUE, "the node cannot have %u bodies", size);
    REQUIRE(context == graph->origin->context, CUDA_ERROR_INVALID_VALUE, "the node is for another context");
    bool is_taken = false;
    for (CUgraph holder = graph; holder; holder = holder->parent) is_taken |= holder->unused.erase(handle);
    REQUIRE(is_taken, CUDA_ERROR_INVALID_VALUE, "the handle is of another graph, or already has a node");

    CUgraphNode made = *node = graph->loose = new CUgraphNode_st{};
    for (CUgraph& body : made->bodies) (body = new CUgraph_st{})->parent = graph;
    parameters->conditional.phGraph_out = made->bodies;
    graph->has_conditional = true;
    graph->nodes.push_back({[=, &value = value_of(handle)] {
      REQUIRE(value != ~0u, CUDA_ERROR_LAUNCH_FAILED, "a conditional node ran before its condition was set");
      if (!is_loop) run_body(made->bodies[!value]);
      while (is_loop && value) run_body(made->bodies[0]);
    }});
  });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* dependencies, const CUgraphEdgeData*,
                                           size_t number, unsigned flags) {
  return api([&] {
    CUgraph capture = find_stream(handle)->capture;
    REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    bool joins = flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES && number == 1 && dependencies[0] == capture->loose;
    REQUIRE(joins, CUDA_ERROR_NOT_SUPPORTED, "only following the node that was just added is simulated");
    capture->last = {std::exchange(capture->loose, nullptr)};
  });
}

CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph body, const CUgraphNode*, const CUgraphEdgeData*,
                                     size_t number, CUstreamCaptureMode mode) {
  return api([&] {
    CUstream stream = find_stream(handle);
    REQUIRE(!is_legacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    REQUIRE(body && body->parent && !number, CUDA_ERROR_NOT_SUPPORTED, "only a new conditional body is simulated");
    REQUIRE(stream->context == body->parent->origin->context, CUDA_ERROR_INVALID_VALUE, "a body has another context");
    body->origin = stream;
    body->mode = mode;
    body->thread = std::this_thread::get_id();
    stream->capture = *captures.insert(body).first;
  });
}
