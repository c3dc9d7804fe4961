//! The system calls that have no safe wrapper. All of the product's `unsafe` is here.
//!
//! The standard library's `Command` will not do for tasks: it copies the environment for each one,
//! sometimes forks, and cannot tell what a child used.
#![allow(unsafe_code, reason = "this module wraps libc")]

use std::{
    ffi::{CStr, c_char, c_int},
    fs::File,
    io, mem,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    ptr,
};

use rustix::process::Pid;

/// What a shutdown or a batch system sends to every process of the agent.
pub const STOP_SIGNALS: [c_int; 3] = [libc::SIGTERM, libc::SIGHUP, libc::SIGINT];

/// Blocks every signal, since a worker takes orders only from its agent. The descriptor that it
/// gives becomes readable when a child has ended, or when one of [`STOP_SIGNALS`] was sent.
pub fn watch_signals() -> io::Result<OwnedFd> {
    let (all, mut watched) = (signal_set(u8::MAX), signal_set(0));
    // SAFETY: the sets are initialised and outlive the calls, and SIG_DFL runs no handler. Were
    // SIGCHLD ignored, as a parent can arrange, the kernel would discard children's statuses.
    let fd = unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        for signal in STOP_SIGNALS.into_iter().chain([libc::SIGCHLD]) {
            libc::sigaddset(&mut watched, signal);
        }
        libc::signalfd(-1, &watched, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Empties that descriptor, and says whether it held one of [`STOP_SIGNALS`].
pub fn take_signals(watched: &OwnedFd) -> bool {
    const RECORD_BYTES: usize = size_of::<libc::signalfd_siginfo>();
    // Each signal is pending at most once, and its record starts with its number.
    let mut records = [0; RECORD_BYTES * (STOP_SIGNALS.len() + 1)];
    let count = rustix::io::read(watched, &mut records).unwrap_or(0);
    records[..count]
        .chunks(RECORD_BYTES)
        .any(|record| !record.starts_with(&libc::SIGCHLD.to_ne_bytes()))
}

/// Gives up the controlling terminal, if any. A task that prompts on `/dev/tty` then fails,
/// instead of stopping for ever in the background.
pub fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: the descriptor is open, and this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// A set with every byte the same. Unlike `sigfillset`, it can name the C library's own signals,
/// which `posix_spawn` would otherwise leave ignored.
fn signal_set(byte: u8) -> libc::sigset_t {
    // SAFETY: a signal set is an array of integers, so any bytes make a valid one.
    unsafe { mem::transmute([byte; size_of::<libc::sigset_t>()]) }
}

/// Starts programs, each in its own process group and with every signal at its default.
pub struct Spawner {
    attributes: Box<libc::posix_spawnattr_t>,
    /// Kept from one task to the next, whose pipes nearly always get the same numbers.
    redirections: Option<Redirections>,
    pointers: Vec<*const c_char>,
}

/// Standard input (or the worker's own), output and error.
pub type Stdio<'a> = [Option<BorrowedFd<'a>>; 3];

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let flags = libc::POSIX_SPAWN_SETPGROUP
            | libc::POSIX_SPAWN_SETSIGDEF
            | libc::POSIX_SPAWN_SETSIGMASK;
        // SAFETY: all zeros is a valid value of this C structure.
        let mut attributes: Box<libc::posix_spawnattr_t> = Box::new(unsafe { mem::zeroed() });
        // SAFETY: the attributes are initialised first, and the sets are copied into them.
        unsafe {
            check(libc::posix_spawnattr_init(&mut *attributes))?;
            check(libc::posix_spawnattr_setsigdefault(&mut *attributes, &signal_set(u8::MAX)))?;
            check(libc::posix_spawnattr_setsigmask(&mut *attributes, &signal_set(0)))?;
            check(libc::posix_spawnattr_setflags(&mut *attributes, flags as libc::c_short))?;
        }
        Ok(Self { attributes, redirections: None, pointers: Vec::new() })
    }

    pub fn spawn<'a>(
        &mut self,
        program: &CStr,
        arguments: impl Iterator<Item = &'a CStr>,
        environment: impl Iterator<Item = &'a CStr>,
        stdio: Stdio,
    ) -> io::Result<Pid> {
        let fds = stdio.map(|fd| fd.map(|fd| fd.as_raw_fd()));
        let redirections = match self.redirections.take() {
            Some(kept) if kept.fds == fds => kept,
            _ => Redirections::new(fds)?,
        };
        let actions = &*self.redirections.insert(redirections).actions;
        self.pointers.clear();
        self.pointers.extend(arguments.map(CStr::as_ptr).chain([ptr::null()]));
        let argument_count = self.pointers.len();
        self.pointers.extend(environment.map(CStr::as_ptr).chain([ptr::null()]));
        let (argv, envp) = self.pointers.split_at(argument_count);
        let (argv, envp, mut pid) = (argv.as_ptr().cast(), envp.as_ptr().cast(), 0);
        // SAFETY: both lists end with a null, and point to strings that are borrowed for the whole
        // call. The actions and attributes are initialised, and the call writes only to `pid`.
        check(unsafe {
            libc::posix_spawn(&mut pid, program.as_ptr(), actions, &*self.attributes, argv, envp)
        })?;
        Pid::from_raw(pid).ok_or_else(|| io::Error::other("the new process has no id"))
    }
}

struct Redirections {
    fds: [Option<RawFd>; 3],
    actions: Box<libc::posix_spawn_file_actions_t>,
}

impl Redirections {
    fn new(fds: [Option<RawFd>; 3]) -> io::Result<Self> {
        // SAFETY: all zeros is a valid value of this C structure.
        let mut actions = Box::new(unsafe { mem::zeroed() });
        // SAFETY: the pointer is to a structure of the right type, which this call sets up.
        check(unsafe { libc::posix_spawn_file_actions_init(&mut *actions) })?;
        let mut this = Self { fds, actions };
        for (target, fd) in (0..).zip(fds) {
            let Some(fd) = fd else { continue };
            // SAFETY: the actions are initialised, and the call only records two numbers.
            check(unsafe {
                libc::posix_spawn_file_actions_adddup2(&mut *this.actions, fd, target)
            })?;
        }
        Ok(this)
    }
}

impl Drop for Redirections {
    fn drop(&mut self) {
        // SAFETY: the actions were initialised in `new`, and are not used again.
        unsafe { libc::posix_spawn_file_actions_destroy(&mut *self.actions) };
    }
}

pub enum Reaped {
    Child(Child),
    /// There are children, and none has ended.
    NotYet,
    NoneLeft,
}

/// An ended child, with what it and the descendants that it waited for used.
pub struct Child {
    pub pid: Pid,
    pub status: ExitStatus,
    pub cpu_micros: u64,
    pub peak_memory_bytes: u64,
    pub preemptions: u64,
}

/// Collects one ended child, without waiting.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: all zeros is a valid value of this C structure.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to locals of the right types.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) };
    if pid < 0 {
        return Reaped::NoneLeft;
    }
    let Some(pid) = Pid::from_raw(pid) else { return Reaped::NotYet };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    Reaped::Child(Child {
        pid,
        status: ExitStatus::from_raw(status),
        cpu_micros: micros(usage.ru_utime) + micros(usage.ru_stime),
        peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
        preemptions: usage.ru_nivcsw as u64,
    })
}

/// Asks the kernel for the shortest time slice, which since Linux 6.12 lets this thread run as soon
/// as it wakes. Otherwise it queues behind one task while the CPU that needs another idles. Its
/// share of the CPU stays the same, and nothing that it starts inherits the choice.
pub fn prefer_short_turns() {
    const SHORTEST_SLICE_NANOS: u64 = 100_000;
    // SAFETY: all zeros is a valid value of this C structure.
    let mut attributes: libc::sched_attr = unsafe { mem::zeroed() };
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the pointer is to a local of the size given.
    let read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) };
    // The reset would also keep a raised priority from tasks.
    if read == 0
        && attributes.sched_policy == libc::SCHED_OTHER as u32
        && attributes.sched_nice >= 0
    {
        attributes.sched_runtime = SHORTEST_SLICE_NANOS;
        attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
        // SAFETY: the kernel filled in the structure and its size, and now only reads it.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}

/// The `posix_spawn` family returns its error instead of setting `errno`.
fn check(error: c_int) -> io::Result<()> {
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}
