//! DNS resolution and TCP transport for ureq. Only `wait` blocks, so every stage of a request is cancellable.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::io::{Errno, FdFlags};
use rustix::net::{AddressFamily, SocketType};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
};

use crate::os::{Interest, Mutex, PollableChannel, wait_for_readiness};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Delay before the next address is tried concurrently (Happy Eyeballs).
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const DNS_CACHE_TTL: Duration = Duration::from_secs(300);
/// The capacity of ureq's `ResolvedSocketAddrs`.
const MAX_ADDRESSES: usize = 16;

thread_local! {
    /// The deadline of this thread's current ureq operation. Set by the caller, because ureq's timeouts cannot
    /// distinguish keep-alive data from progress.
    pub(super) static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Returns the index of the first ready interest. Cancellation is not mapped to `ErrorKind::Interrupted`, which std
/// retries indefinitely.
fn wait_until_ready(interests: &[Interest], deadline: Option<Instant>) -> io::Result<usize> {
    wait_for_readiness(interests, deadline).map_err(io::Error::other)?.ok_or_else(|| ErrorKind::TimedOut.into())
}

/// Returns the minimum of `DEADLINE` and the current time plus `timeout`.
fn clamp_deadline(timeout: Duration) -> Option<Instant> {
    DEADLINE.get().into_iter().chain([Instant::now() + timeout]).min()
}

/// Caches the last DNS result, because ureq resolves the host for every request, even on a pooled connection.
#[derive(Debug, Default)]
pub(super) struct CachingResolver(Mutex<Option<DnsCacheEntry>>);

#[derive(Debug)]
struct DnsCacheEntry {
    host: String,
    resolved_at: Instant,
    addresses: Vec<SocketAddr>,
}

impl CachingResolver {
    /// Resolves `host`, which has the form `name:port`.
    fn resolve_host_with_cache(&self, host: String) -> Result<Vec<SocketAddr>, ureq::Error> {
        if let Ok(address) = host.parse() {
            return Ok(vec![address]);
        }
        if let Some(cached) = &*self.0.lock()
            && cached.host == host
            && cached.resolved_at.elapsed() < DNS_CACHE_TTL
        {
            return Ok(cached.addresses.clone());
        }
        let addresses = resolve_host(host.clone())?;
        *self.0.lock() = Some(DnsCacheEntry { host, resolved_at: Instant::now(), addresses: addresses.clone() });
        Ok(addresses)
    }
}

impl Resolver for CachingResolver {
    fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let host = uri.scheme().zip(uri.authority()).and_then(|(s, a)| DefaultResolver::host_and_port(s, a));
        let host = host.ok_or_else(|| ureq::Error::BadUri(uri.to_string()))?;
        let mut resolved = self.empty();
        for address in self.resolve_host_with_cache(host)?.into_iter().take(MAX_ADDRESSES) {
            resolved.push(address);
        }
        Ok(resolved)
    }
}

/// Resolves `host` on a separate thread, because `getaddrinfo` cannot be polled. On cancellation, the thread is
/// detached.
fn resolve_host(host: String) -> Result<Vec<SocketAddr>, ureq::Error> {
    let channel = PollableChannel::new()?;
    let sender = channel.sender();
    std::thread::Builder::new().spawn(move || sender.send(host.to_socket_addrs().map(Vec::from_iter)))?;
    let result = channel.receive_message(clamp_deadline(CONNECT_TIMEOUT)).map_err(io::Error::other)?;
    result.and_then(Result::ok).ok_or(ureq::Error::HostNotFound)
}

/// Opens ureq's TCP connections.
#[derive(Debug)]
pub(super) struct TcpConnector;

impl<In: Transport> Connector<In> for TcpConnector {
    type Out = Either<In, Socket>;

    fn connect(&self, details: &ConnectionDetails, tunnel: Option<In>) -> Result<Option<Self::Out>, ureq::Error> {
        if let Some(tunnel) = tunnel {
            return Ok(Some(Either::A(tunnel)));
        }
        let stream = connect_tcp(&details.addrs)?;
        stream.set_nodelay(true)?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(Socket { stream, buffers })))
    }
}

/// Connects to `addresses` with staggered attempts and returns the first connection, so an unreachable IPv6 route
/// causes no timeout.
pub fn connect_tcp(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let deadline = clamp_deadline(CONNECT_TIMEOUT);
    let mut remaining_addresses = addresses.iter();
    let mut pending_streams = Vec::new();
    let mut last_error = io::Error::from(ErrorKind::AddrNotAvailable);
    loop {
        match remaining_addresses.next().map(start_connection) {
            Some(Ok(stream)) => pending_streams.push(stream),
            Some(Err(error)) => {
                last_error = error;
                continue;
            }
            None if pending_streams.is_empty() => return Err(last_error),
            None => {}
        }
        let has_more_addresses = remaining_addresses.len() > 0;
        let interests: Vec<_> = pending_streams.iter().map(|stream| Interest::Write(stream.as_fd())).collect();
        match wait_until_ready(
            &interests,
            if has_more_addresses { clamp_deadline(CONNECTION_ATTEMPT_DELAY) } else { deadline },
        )
        .map(|index| pending_streams.remove(index))
        {
            Ok(stream) => match stream.take_error()? {
                Some(error) => last_error = error,
                None => return Ok(stream),
            },
            Err(error) if error.kind() == ErrorKind::TimedOut && has_more_addresses => {}
            Err(error) => return Err(error),
        }
    }
}

fn start_connection(address: &SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    match rustix::net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

/// A non-blocking TCP stream that implements ureq's `Transport`.
#[derive(Debug)]
pub(super) struct Socket {
    stream: TcpStream,
    buffers: LazyBuffers,
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        let mut output = &self.buffers.output()[..amount];
        while !output.is_empty() {
            match self.stream.write(output) {
                Ok(written) => output = &output[written..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    wait_until_ready(&[Interest::Write(self.stream.as_fd())], DEADLINE.get())?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        loop {
            // Call `wait` even if data is available, so that key presses and signals are handled during a fast stream.
            wait_until_ready(&[Interest::Read(self.stream.as_fd())], DEADLINE.get())?;
            match self.stream.read(self.buffers.input_append_buf()) {
                Ok(byte_count) => {
                    self.buffers.input_appended(byte_count);
                    return Ok(byte_count > 0);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_open(&mut self) -> bool {
        self.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}
