//! The UDP sockets on which peers meet.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd as _, BorrowedFd};

use bowline_linux::netlink::grow_buffers;
use socket2::{Domain, Socket, Type};

/// Datagrams for a dead peer wait for ARP at the socket's expense. With the default size, one such peer
/// could stop all sending.
const BUFFER: usize = 2 << 20;

pub struct Wire {
    /// IPv4 first. The second is missing on a kernel without IPv6.
    sockets: Vec<UdpSocket>,
}

impl Wire {
    pub fn bind(port: u16) -> io::Result<Self> {
        let mut sockets = vec![bind((Ipv4Addr::UNSPECIFIED, port).into())?];
        match bind((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::AFNOSUPPORT.raw_os_error()) => {}
            v6 => sockets.push(v6?),
        }
        Ok(Self { sockets })
    }

    /// A datagram that can't be sent is lost, like any other.
    pub fn send(&self, to: SocketAddr, datagram: &[u8]) {
        if let Some(socket) = self.sockets.get(usize::from(to.is_ipv6())) {
            let _ = socket.send_to(datagram, to);
        }
    }

    /// `socket` is a position in `descriptors`.
    pub fn receive<'a>(&self, socket: usize, buffer: &'a mut [u8]) -> Option<(SocketAddr, &'a [u8])> {
        let (length, from) = self.sockets[socket].recv_from(buffer).ok()?;
        Some((from, &buffer[..length]))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(UdpSocket::as_fd)
    }
}

fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    if address.is_ipv4() {
        socket.set_broadcast(true)?
    } else {
        socket.set_only_v6(true)?
    }
    grow_buffers(&socket, BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}
