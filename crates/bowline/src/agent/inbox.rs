//! A queue between threads that can be polled together with sockets.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// A lock rather than a channel: a real-time reader must never spin on a writer that it has pre-empted.
pub struct Inbox<T>(Arc<(Mutex<Vec<T>>, OwnedFd)>);

impl<T> Inbox<T> {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Arc::new((Mutex::default(), eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))))
    }

    pub fn post(&self, item: T) {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner).push(item);
        // It fails only if the counter is full, and then the reader is awake anyway.
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    pub fn take(&self) -> Vec<T> {
        let _ = rustix::io::read(self, &mut [0; 8]);
        std::mem::take(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// What has been posted, after waiting for something for at most `timeout`.
    pub fn receive(&self, timeout: Option<Duration>) -> Vec<T> {
        wait(&[self.as_fd()], timeout);
        self.take()
    }
}

impl<T> Clone for Inbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}

/// Says which descriptors are readable. A signal ends the wait early, with none.
pub fn wait(descriptors: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Vec<bool> {
    let mut polled: Vec<PollFd<'_>> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let _ = poll(&mut polled, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}
