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
    stream->capture->nodes.push_back(std::move(work));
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
    *graph = born(capture);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return api([&] { destroy(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return api([&] {
    auto nodes = std::make_shared<std::vector<Work>>(alive(graph)->nodes);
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
  return api([&] { destroy(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return api([&] {
    CUstream stream = not_capturing(find_stream(handle));
    REQUIRE(alive(executable)->context == stream->context, CUDA_ERROR_INVALID_VALUE, "the graph is of another context");
    for (const Work& node : *executable->nodes) submit(stream, node);
    count("graph_launches");
  });
}
