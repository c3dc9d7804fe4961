//! The system calls that have no safe wrapper. All of the product's `unsafe` is here.
//!
//! The standard library's `Command` will not do for tasks: it copies the environment for each one,
//! sometimes forks, and cannot tell what a child used.
#![allow(unsafe_code, reason = "this module wraps libc")]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    fs::File,
    io,
    mem::{self, MaybeUninit},
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    ptr,
    time::Duration,
};

use rustix::{
    process::{Pid, WaitOptions},
    time::ClockId,
};

/// What a shutdown or a batch system sends to every process of the agent.
pub const STOP_SIGNALS: [c_int; 3] = [libc::SIGTERM, libc::SIGHUP, libc::SIGINT];

/// A shell outlives these, or else they come of the worker's own writes.
const UNWATCHED_SIGNALS: [c_int; 9] = [
    libc::SIGCONT,
    libc::SIGURG,
    libc::SIGWINCH,
    libc::SIGQUIT,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGPIPE,
    libc::SIGXFSZ,
];
const LAST_SIGNAL: c_int = 64;

/// Blocks every signal, since a worker takes orders only from its agent, and gives each its
/// default action for tasks to inherit. The descriptor that it gives becomes readable when a child
/// has ended, or when a signal was sent that would end a shell.
pub fn watch_signals() -> io::Result<OwnedFd> {
    let (all, default_action) = (signal_set(u8::MAX), [0_u64; 8]);
    let mut watched = all;
    // SAFETY: the sets are initialised and outlive the calls. Zeros are the kernel's structure for
    // the default action, which runs no handler. The C library would refuse its own two signals.
    let fd = unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
        for signal in 1..=LAST_SIGNAL {
            let (action, old) = (default_action.as_ptr(), ptr::null_mut::<u64>());
            libc::syscall(libc::SYS_rt_sigaction, signal, action, old, size_of::<u64>());
        }
        for signal in UNWATCHED_SIGNALS {
            libc::sigdelset(&mut watched, signal);
        }
        libc::signalfd(-1, &watched, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Empties that descriptor, and gives the signals in it other than a child's end.
pub fn take_signals(watched: &OwnedFd) -> Vec<c_int> {
    const RECORD_BYTES: usize = size_of::<libc::signalfd_siginfo>();
    let mut records = [0; RECORD_BYTES * 16];
    let count = rustix::io::read(watched, &mut records).unwrap_or(0);
    // A record starts with its signal's number.
    let numbers = records[..count].chunks(RECORD_BYTES).filter_map(<[u8]>::first_chunk);
    let signals = numbers.map(|number| c_int::from_ne_bytes(*number));
    signals.filter(|signal| *signal != libc::SIGCHLD).collect()
}

/// Such as "Segmentation fault".
pub fn describe_signal(signal: c_int) -> String {
    // SAFETY: it gives a string for any number, which lasts until this thread calls it again.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

/// Gives up the controlling terminal, if any. A task that prompts on `/dev/tty` then fails,
/// instead of stopping for ever in the background.
pub fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: the descriptor is open, and this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// A set with every byte the same.
fn signal_set(byte: u8) -> libc::sigset_t {
    // SAFETY: a signal set is an array of integers, so any bytes make a valid one.
    unsafe { mem::transmute([byte; size_of::<libc::sigset_t>()]) }
}

/// Starts programs with no signal blocked, in a process that has called [`watch_signals`].
///
/// It does what `posix_spawn` does, but for mapping a stack and resetting 64 signals each time.
pub struct Spawner {
    /// The child's, until it has become the program.
    stack: Box<[MaybeUninit<u128>]>,
    pointers: Vec<*const c_char>,
    /// The folder of the cgroup that children start in, if not this process's.
    pub cgroup: Option<OwnedFd>,
}

/// Standard input (or the worker's own), output and error. None is itself one of those three.
pub type Stdio<'a> = [Option<BorrowedFd<'a>>; 3];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessGroup {
    Own,
    Workers,
}

/// What a new child is to do, in the memory that it shares with the worker.
struct Exec<'a> {
    program: &'a CStr,
    arguments: &'a [*const c_char],
    environment: &'a [*const c_char],
    stdio: Stdio<'a>,
    group: ProcessGroup,
    error: Option<io::Error>,
}

impl Spawner {
    pub fn new() -> Self {
        Self { stack: Box::new_uninit_slice(4096), pointers: Vec::new(), cgroup: None }
    }

    pub fn spawn<'a>(
        &mut self,
        program: &CStr,
        arguments: impl Iterator<Item = &'a CStr>,
        environment: impl Iterator<Item = &'a CStr>,
        stdio: Stdio,
        group: ProcessGroup,
    ) -> io::Result<Pid> {
        self.pointers.clear();
        self.pointers.extend(arguments.map(CStr::as_ptr).chain([ptr::null()]));
        let argument_count = self.pointers.len();
        self.pointers.extend(environment.map(CStr::as_ptr).chain([ptr::null()]));
        let (arguments, environment) = self.pointers.split_at(argument_count);
        let mut exec = Exec { program, arguments, environment, stdio, group, error: None };
        let (stack, argument) = (&mut self.stack, (&raw mut exec).cast());
        // SAFETY: this thread sleeps until the child has become the program or exited, so the child
        // has `exec` and the stack to itself. No signal has a handler that could run in it.
        let pid = unsafe {
            match &self.cgroup {
                Some(cgroup) => clone_into(cgroup, stack, argument),
                None => {
                    let stack_top = stack.as_mut_ptr_range().end.cast();
                    libc::clone(become_program, stack_top, VFORK | libc::SIGCHLD, argument)
                }
            }
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        let Some(error) = exec.error else { return Ok(pid) };
        rustix::process::waitpid(Some(pid), WaitOptions::empty())?;
        Err(error)
    }
}

const VFORK: c_int = libc::CLONE_VM | libc::CLONE_VFORK;

/// A container's filter of system calls may forbid `clone3`.
pub fn can_spawn_into_cgroups() -> bool {
    // SAFETY: the kernel refuses a size of 0 before it does anything.
    let is_refused = unsafe { libc::syscall(libc::SYS_clone3, 0_usize, 0_usize) } < 0;
    cfg!(target_arch = "x86_64")
        && is_refused
        && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// Like `libc::clone` of [`become_program`], for a child that is born in `cgroup`: to move one there
/// takes milliseconds. The C library has no `clone3`, whose child wakes on a stack with no frames.
///
/// # Safety
///
/// `exec` is an `Exec`, and nothing else uses it or the stack until this returns.
#[cfg(target_arch = "x86_64")]
unsafe fn clone_into(
    cgroup: &OwnedFd,
    stack: &mut [MaybeUninit<u128>],
    exec: *mut c_void,
) -> c_int {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let (flags, signal) = (VFORK as u64 | CLONE_INTO_CGROUP, libc::SIGCHLD as u64);
    let (bottom, size) = (stack.as_mut_ptr() as u64, size_of_val(stack) as u64);
    // The kernel's `struct clone_args`.
    let arguments = [flags, 0, 0, 0, signal, bottom, size, 0, 0, 0, cgroup.as_raw_fd() as u64];
    let result: libc::c_long;
    // SAFETY: the parent only makes a system call. The child never leaves the block: it calls a C
    // function on its own aligned stack, and exits with what that returns.
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f",
            "mov rdi, rdx", "call {child}", "mov edi, eax", "mov eax, {exit}", "syscall",
            "2:",
            child = sym become_program, exit = const libc::SYS_exit,
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") arguments.as_ptr(), in("rsi") size_of_val(&arguments), in("rdx") exec,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    if result < 0 {
        // SAFETY: the pointer is to this thread's own `errno`.
        unsafe { *libc::__errno_location() = -result as c_int };
    }
    result as c_int
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn clone_into(_: &OwnedFd, _: &mut [MaybeUninit<u128>], _: *mut c_void) -> c_int {
    unreachable!("an agent takes a cgroup only if it can spawn into it")
}

/// Runs in the child. It neither allocates nor panics, and to return is to exit.
extern "C" fn become_program(exec: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes an `Exec` that nothing else uses meanwhile. Both of its lists end with
    // a null, and point to strings that are borrowed for as long.
    unsafe {
        let exec = &mut *exec.cast::<Exec>();
        let wire = |(target, fd): (c_int, Option<BorrowedFd>)| {
            fd.is_none_or(|fd| libc::dup2(fd.as_raw_fd(), target) == target)
        };
        if (exec.group == ProcessGroup::Workers || libc::setpgid(0, 0) == 0)
            && (0..3).zip(exec.stdio).all(wire)
        {
            libc::sigprocmask(libc::SIG_SETMASK, &signal_set(0), ptr::null_mut());
            libc::execve(exec.program.as_ptr(), exec.arguments.as_ptr(), exec.environment.as_ptr());
        }
        exec.error = Some(io::Error::last_os_error());
    }
    1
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

/// Unlike `Instant` this clock runs on through a suspend, as the lease does. Setting the wall
/// clock does not move it.
pub fn now() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(ClockId::Boottime)).unwrap_or_default()
}
