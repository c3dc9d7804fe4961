//! A pseudo-terminal with a program in it, and the screen that a person would see.

use std::{
    fs::File,
    io::{Read, Write},
    num::NonZeroU16,
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
};

use rustix::{
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};

use crate::harness::*;

pub struct Terminal {
    keyboard: File,
    parser: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    /// Starts `cluster` with these arguments, on a screen of 30 rows and 100 columns.
    pub fn run(sandbox: &Sandbox, arguments: &[&str]) -> (Self, Process) {
        Self::run_program(sandbox, CLUSTER, arguments)
    }

    pub fn run_program(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> (Self, Process) {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let device = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let terminal = Self { keyboard, parser: Arc::default() };
        terminal.resize(30, 100);

        let (mut output, parser) =
            (terminal.keyboard.try_clone().unwrap(), terminal.parser.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                parser.lock().unwrap().process(&bytes[..length]);
            }
        });
        // As its controlling terminal, so that the kernel tells it of a resize.
        let mut command = sandbox.program("setsid");
        command.args(["-c", program]).args(arguments).env("TERM", "xterm");
        command.stdin(device.try_clone().unwrap());
        (terminal, Process::spawn_into(&mut command, Stdio::from(device)))
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let [height, width] = [rows, columns].map(|cells| NonZeroU16::new(cells).unwrap());
        self.parser.lock().unwrap().set_size(height, width);
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.keyboard, size).unwrap();
    }

    pub fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    pub fn screen(&self) -> String {
        let contents = self.parser.lock().unwrap().screen().contents();
        contents.lines().map(|line| format!("{}\n", line.trim_end())).collect()
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        eventually(&format!("the screen shows `{text}`"), || self.screen().contains(text));
    }

    /// Whether a shell would find the terminal as it left it.
    pub fn is_restored(&self) -> bool {
        let modes = termios::tcgetattr(&self.keyboard).unwrap().local_modes;
        let parser = self.parser.lock().unwrap();
        modes.contains(LocalModes::ECHO | LocalModes::ICANON)
            && !parser.screen().alternate_screen()
            && !parser.screen().hide_cursor()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen());
        }
    }
}
