//! A service with a fixed number of workers. A request is one byte on a new connection, and so is its answer.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

pub const WORKERS: u32 = 16;
/// Connections beyond this many that wait for a worker are dropped. It keeps the open files under 1,024.
const BACKLOG: usize = 200;

#[derive(Clone, Copy)]
pub enum Request {
    /// Needs nothing but the service that is asked.
    Page,
    /// Goes all the way to D.
    Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Fresh,
    Stale,
    Failed,
}

pub fn ask(address: SocketAddr, request: Request, timeout: Option<Duration>) -> io::Result<Answer> {
    let mut connection = TcpStream::connect(address)?;
    connection.set_read_timeout(timeout)?;
    connection.write_all(&[request as u8])?;
    let mut answer = [0];
    connection.read_exact(&mut answer)?;
    [Answer::Fresh, Answer::Stale]
        .into_iter()
        .find(|known| *known as u8 == answer[0])
        .ok_or(io::Error::other("it failed"))
}

fn serve(mut connection: TcpStream, price: &impl Fn() -> Answer) -> io::Result<()> {
    let mut request = [0];
    connection.read_exact(&mut request)?;
    let answer = if request[0] == Request::Price as u8 { price() } else { Answer::Fresh };
    connection.write_all(&[answer as u8])
}

/// It serves until the process ends.
pub struct Service {
    address: SocketAddr,
}

impl Service {
    pub fn start(price: impl Fn() -> Answer + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let (backlog, waiting) = mpsc::sync_channel(BACKLOG);
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|connection| drop(backlog.try_send(connection)))
        });

        let shared = Arc::new((Mutex::new(waiting), price));
        for _ in 0..WORKERS {
            let shared = shared.clone();
            thread::spawn(move || {
                let (waiting, price) = &*shared;
                // A caller that has hung up is no concern of the worker's.
                std::iter::from_fn(|| waiting.lock().unwrap().recv().ok())
                    .for_each(|connection| drop(serve(connection, price)));
            });
        }
        Ok(Self { address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
