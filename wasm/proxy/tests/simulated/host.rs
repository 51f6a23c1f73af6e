//! A proxy with several workers, on a simulated clock. Between one worker's read of a shared value and its write,
//! others may take whole steps.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};

use serde_json::Value;
use weir_core::Duration;
use weir_proxy::{Filter, Map, Metric, Proxy};
use weir_rules::http::Reply;

/// Where a request stands, with the time in microseconds at which it was let through.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Waiting,
    Upstream(u64),
    Answered(&'static str),
}

type Interruption = Rc<dyn Fn(&Rc<World>)>;

#[derive(Default)]
pub struct World {
    pub now: Cell<u64>,
    pub values: RefCell<BTreeMap<String, (Vec<u8>, u32)>>,
    pub metrics: RefCell<Vec<(String, i64)>>,
    pub warnings: RefCell<Vec<String>>,
    pub fates: RefCell<HashMap<u32, Fate>>,
    pub retry_after: RefCell<Option<String>>,
    pub before_swap: RefCell<Option<Interruption>>,
    pub lost_races: Cell<u32>,
    workers: RefCell<Vec<Rc<Worker>>>,
    serial: Cell<u32>,
}

pub struct Worker {
    /// `None` once its VM has vanished.
    filter: RefCell<Option<Filter<Host>>>,
    host: Host,
}

#[derive(Clone)]
pub struct Host {
    world: Weak<World>,
    tick_at: Rc<Cell<u64>>,
    headers: Rc<RefCell<Vec<(&'static str, String)>>>,
}

impl World {
    fn next_serial(&self) -> u32 {
        self.serial.set(self.serial.get() + 1);
        self.serial.get()
    }

    /// Starts workers with these rules. Time passes, as it would.
    pub fn configure<const N: usize>(self: &Rc<Self>, rules: &Value) -> [Rc<Worker>; N] {
        [(); N].map(|()| {
            let host = Host {
                world: Rc::downgrade(self),
                tick_at: Rc::new(u64::MAX.into()),
                headers: Rc::default(),
            };
            let filter = Filter::new(host.clone(), rules.to_string().as_bytes()).unwrap();
            let worker = Rc::new(Worker { filter: Some(filter).into(), host });
            self.workers.borrow_mut().push(worker.clone());
            worker
        })
    }

    /// Runs each tick that is due on the way.
    pub fn advance_to(&self, micros: u64) {
        loop {
            let next = self.workers.borrow().iter().min_by_key(|worker| worker.host.tick_at.get()).cloned();
            let Some(worker) = next.filter(|worker| worker.host.tick_at.get() <= micros) else { break };
            self.now.set(self.now.get().max(worker.host.tick_at.replace(u64::MAX)));
            worker.with(Filter::tick);
        }
        self.now.set(micros);
    }

    pub fn fate(&self, stream: u32) -> Fate {
        self.fates.borrow()[&stream].clone()
    }

    pub fn metric(&self, name: &str) -> i64 {
        self.metrics.borrow().iter().find(|(known, _)| known == name).map_or(0, |(_, value)| *value)
    }

    pub fn has_passed(&self, stream: u32) -> bool {
        matches!(self.fate(stream), Fate::Upstream(_))
    }
}

impl Worker {
    fn with<T>(&self, action: impl FnOnce(&mut Filter<Host>) -> T) -> Option<T> {
        self.filter.borrow_mut().as_mut().map(action)
    }

    /// Whether it is not in the middle of a step.
    pub fn is_free(&self) -> bool {
        self.filter.try_borrow_mut().is_ok()
    }

    /// A request on a new connection, unless it has a `connection` among its headers.
    pub fn request(&self, headers: &[(&'static str, String)]) -> u32 {
        let world = self.host.world();
        let stream = world.next_serial();
        *self.host.headers.borrow_mut() = [headers, &[("connection", stream.to_string())]].concat();
        world.fates.borrow_mut().insert(stream, Fate::Waiting);
        if self.with(|filter| filter.request(stream, true)) == Some(true) {
            self.host.resume(stream);
        }
        stream
    }

    pub fn respond(&self, stream: u32, status: u16) {
        *self.host.headers.borrow_mut() = vec![(":status", status.to_string())];
        self.with(|filter| filter.response_headers(stream, true));
        self.hang_up(stream);
    }

    pub fn hang_up(&self, stream: u32) {
        self.with(|filter| filter.close(stream));
    }

    /// As after a trap, no callback runs.
    pub fn vanish(&self) {
        self.filter.take();
    }
}

impl Host {
    fn world(&self) -> Rc<World> {
        self.world.upgrade().unwrap()
    }
}

impl Proxy for Host {
    fn monotonic_time(&self) -> Duration {
        Duration::from_micros(self.world().now.get())
    }

    fn unix_time(&self) -> Duration {
        self.monotonic_time()
    }

    fn random(&self) -> u64 {
        fastrand::Rng::with_seed(self.world().next_serial().into()).u64(..)
    }

    fn tick_after(&self, delay: Duration) {
        self.tick_at.set(self.world().now.get() + delay.as_micros());
    }

    fn warn(&self, message: &str) {
        self.world().warnings.borrow_mut().push(message.into());
    }

    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.world().values.borrow().get(key).cloned()
    }

    fn swap(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        let world = self.world();
        let interruption = world.before_swap.borrow().clone();
        interruption.inspect(|interrupt| interrupt(&world));
        let is_current = self.get(key).map(|(_, version)| version) == version;
        if is_current {
            world.values.borrow_mut().insert(key.into(), (value.into(), world.next_serial()));
        } else {
            world.lost_races.set(world.lost_races.get() + 1);
        }
        is_current
    }

    fn header(&self, _: Map, name: &str) -> Option<Vec<u8>> {
        self.headers.borrow().iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone().into())
    }

    fn header_lines(&self, map: Map, name: &str) -> Vec<Vec<u8>> {
        self.header(map, name).into_iter().collect()
    }

    fn all_headers(&self, _: Map) -> Option<Vec<(String, String)>> {
        None
    }

    fn response_body(&self, _: usize) -> Vec<u8> {
        Vec::new()
    }

    fn set_property(&self, _: u32, _: &str, _: &str) {}

    fn set_header(&self, _: &str, _: &str) {}

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        match path {
            ["connection", "id"] => {
                let id: u64 =
                    String::from_utf8(self.header(Map::Request, "connection")?).ok()?.parse().ok()?;
                Some(id.to_le_bytes().into())
            }
            ["response", "code_details"] => Some("via_upstream".into()),
            _ => None,
        }
    }

    fn resume(&self, stream: u32) {
        self.world().fates.borrow_mut().insert(stream, Fate::Upstream(self.world().now.get()));
    }

    fn reply(&self, stream: u32, reply: &Reply) {
        let retry_after = reply.headers.iter().find(|(name, _)| name == "retry-after");
        self.world().retry_after.replace(retry_after.map(|(_, value)| value.clone()));
        self.world().fates.borrow_mut().insert(stream, Fate::Answered(reply.reason));
    }

    fn call(&self, _: &str, _: &[(&str, &str)], _: &[u8], _: Duration) -> Result<u32, weir_proxy::CallError> {
        Err(weir_proxy::CallError::NoCluster)
    }

    fn define_metric(&self, _: Metric, name: &str) -> u32 {
        let world = self.world();
        let mut metrics = world.metrics.borrow_mut();
        metrics.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            metrics.push((name.into(), 0));
            metrics.len() - 1
        }) as u32
    }

    fn add_to_metric(&self, metric: u32, amount: i64) {
        self.world().metrics.borrow_mut()[metric as usize].1 += amount;
    }

    fn set_metric(&self, metric: u32, value: u64) {
        self.world().metrics.borrow_mut()[metric as usize].1 = value as i64;
    }
}
