//! The filter in a real proxy, through the proxy-wasm SDK.
//!
//! Each callback costs the proxy an entry into the VM, even an empty one. So the build removes the SDK's `proxy_on_done`
//! and `proxy_on_log`, and a context tidies up when it is dropped, which is in `proxy_on_delete`. It removes those for gRPC
//! calls, queues and TCP too, which are only dead weight.

mod headers;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, BufferType, ContextType, LogLevel, MetricType, Status};
use weir_core::Duration;
use weir_rules::MAX_FILE_BYTES;
use weir_rules::http::Reply;

use crate::{Answer, CallError, Filter, Map, Metric, Proxy, Retired};

// The SDK's clock is wall time, and it has no source of randomness.
#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn clock_time_get(clock: u32, precision: u64, nanos: &mut u64) -> u32;
    fn random_get(bytes: &mut [u8; 8], length: usize) -> u32;
}

// The SDK can send an HTTP status or a gRPC one. Given both, Envoy picks the one that suits the request.
#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_length: usize,
        body: *const u8,
        body_length: usize,
        headers: *const u8,
        headers_length: usize,
        grpc_status: i32,
    ) -> u32;
}

#[derive(Clone, Copy)]
struct Envoy {
    root: u32,
}

impl Proxy for Envoy {
    fn monotonic_time(&self) -> Duration {
        const MONOTONIC: u32 = 1;
        let mut nanos = 0;
        // SAFETY: the host writes one number, through a reference to one.
        unsafe { clock_time_get(MONOTONIC, 1_000, &mut nanos) };
        Duration::from_micros(nanos / 1_000)
    }

    fn unix_time(&self) -> Duration {
        let now = hostcalls::get_current_time().unwrap_or(UNIX_EPOCH);
        now.duration_since(UNIX_EPOCH).unwrap_or_default().into()
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: the host writes as many bytes as the array has.
        unsafe { random_get(&mut bytes, 8) };
        u64::from_le_bytes(bytes)
    }

    /// Envoy counts in whole milliseconds, and zero would stop the tick.
    fn tick_after(&self, delay: Duration) {
        _ = hostcalls::set_tick_period(std::time::Duration::from_millis(
            delay.as_micros().div_ceil(1_000).max(1),
        ));
    }

    fn warn(&self, message: &str) {
        _ = hostcalls::log(LogLevel::Warn, &format!("weir: {message}"));
    }

    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        let (value, version) = hostcalls::get_shared_data(key).ok()?;
        Some((value.unwrap_or_default(), version?))
    }

    /// A missing key is written whatever the version. With no version at all, so is one that has just been made.
    fn swap(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        hostcalls::set_shared_data(key, Some(value), version.or(Some(u32::MAX))).is_ok()
    }

    fn header(&self, map: Map, name: &str) -> Option<Vec<u8>> {
        headers::lines(map, name, |lines| lines.next().map(Vec::from))
    }

    fn header_lines(&self, map: Map, name: &str) -> Vec<Vec<u8>> {
        headers::lines(map, name, |lines| lines.map(Vec::from).collect())
    }

    fn all_headers(&self, map: Map) -> Option<Vec<(String, String)>> {
        headers::all(map)
    }

    fn response_body(&self, length: usize) -> Vec<u8> {
        hostcalls::get_buffer(BufferType::HttpResponseBody, 0, length).ok().flatten().unwrap_or_default()
    }

    fn set_property(&self, stream: u32, name: &str, value: &str) {
        _ = hostcalls::set_effective_context(stream)
            .and_then(|()| hostcalls::set_property(vec![name], Some(value.as_bytes())));
    }

    fn set_header(&self, name: &str, value: &str) {
        headers::set(name, value);
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        hostcalls::get_property(path.to_vec()).ok()?
    }

    fn resume(&self, stream: u32) {
        _ = hostcalls::set_effective_context(stream).and_then(|()| hostcalls::resume_http_request());
    }

    fn reply(&self, stream: u32, reply: &Reply) {
        if hostcalls::set_effective_context(stream).is_err() {
            return;
        }
        let (details, body, headers) =
            (format!("weir_{}", reply.reason), &reply.body, headers::serialized(&reply.headers));
        // SAFETY: each pointer comes with the length of its buffer, which the host copies before it returns.
        unsafe {
            proxy_send_local_response(
                reply.status.into(),
                details.as_ptr(),
                details.len(),
                body.as_ptr(),
                body.len(),
                headers.as_ptr(),
                headers.len(),
                reply.grpc_status.into(),
            )
        };
    }

    fn call(
        &self,
        cluster: &str,
        headers: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<u32, CallError> {
        // The tick may just have been acting for a stream.
        hostcalls::set_effective_context(self.root).map_err(|_| CallError::NotSent)?;
        let body = Some(body).filter(|body| !body.is_empty());
        let call = hostcalls::dispatch_http_call(cluster, headers.to_vec(), body, Vec::new(), timeout.into());
        call.map_err(
            |status| if status == Status::BadArgument { CallError::NoCluster } else { CallError::NotSent },
        )
    }

    fn define_metric(&self, kind: Metric, name: &str) -> u32 {
        let kind = if kind == Metric::Counter { MetricType::Counter } else { MetricType::Gauge };
        hostcalls::define_metric(kind, name).unwrap_or_default()
    }

    fn add_to_metric(&self, metric: u32, amount: i64) {
        _ = hostcalls::increment_metric(metric, amount);
    }

    fn set_metric(&self, metric: u32, value: u64) {
        _ = hostcalls::record_metric(metric, value);
    }
}

type Worker = Rc<RefCell<Filter<Envoy>>>;

thread_local! {
    /// What the root contexts that have been deleted have left for their successors.
    static RETIRED: RefCell<Vec<Retired<Envoy>>> = const { RefCell::new(Vec::new()) };
}

struct Root(Option<Worker>, Envoy);

impl Context for Root {
    fn on_http_call_response(&mut self, call: u32, headers: usize, body: usize, _: usize) {
        let header = |name| {
            let value = (headers > 0).then(|| self.get_http_call_response_header_bytes(name)).flatten();
            String::from_utf8(value?).ok()
        };
        // One byte more than a rule file may have is enough to refuse it.
        let body =
            (body > 0).then(|| self.get_http_call_response_body(0, body.min(MAX_FILE_BYTES + 1))).flatten();
        let status = header(":status").and_then(|status| status.parse().ok());
        let answer = Answer { status, tag: header("etag"), body: body.unwrap_or_default() };
        if let Some(filter) = &self.0 {
            filter.borrow_mut().answer(call, answer);
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        let left = self.0.iter().flat_map(|filter| filter.borrow_mut().shut_down());
        RETIRED.with_borrow_mut(|retired| retired.extend(left));
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let filter = Filter::new(self.1, &self.get_plugin_configuration().unwrap_or_default());
        let log =
            |problem: &String| _ = hostcalls::log(LogLevel::Error, &format!("weir: bad rules: {problem}"));
        self.0 = filter.inspect_err(log).ok().map(|filter| Rc::new(RefCell::new(filter)));
        self.0.is_some()
    }

    fn on_tick(&mut self) {
        if let Some(mut filter) = self.0.as_ref().map(|filter| filter.borrow_mut()) {
            RETIRED.with_borrow_mut(|retired| filter.adopt(retired));
            filter.tick();
        }
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Http(self.0.clone()?, id)))
    }
}

struct Http(Worker, u32);

const fn action(may_go_on: bool) -> Action {
    if may_go_on { Action::Continue } else { Action::Pause }
}

impl Context for Http {}

impl Drop for Http {
    fn drop(&mut self) {
        self.0.borrow_mut().close(self.1);
    }
}

impl HttpContext for Http {
    fn on_http_request_headers(&mut self, _: usize, is_end: bool) -> Action {
        action(headers::during(Map::Request, || self.0.borrow_mut().request(self.1, is_end)))
    }

    fn on_http_request_body(&mut self, _: usize, is_end: bool) -> Action {
        self.0.borrow_mut().request_body(self.1, is_end);
        Action::Continue
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.on_http_request_body(0, true)
    }

    fn on_http_response_headers(&mut self, _: usize, is_end: bool) -> Action {
        action(headers::during(Map::Response, || self.0.borrow_mut().response_headers(self.1, is_end)))
    }

    fn on_http_response_body(&mut self, length: usize, is_end: bool) -> Action {
        self.0.borrow_mut().response_body(self.1, length);
        if is_end {
            self.0.borrow_mut().response_end(self.1, false);
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.0.borrow_mut().response_end(self.1, true);
        Action::Continue
    }
}

// SAFETY: the host calls this name first, and nothing else in the module has it.
#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    // This also has a panic's message logged.
    proxy_wasm::set_log_level(LogLevel::Warn);
    proxy_wasm::set_root_context(|root| Box::new(Root(None, Envoy { root })));
}
