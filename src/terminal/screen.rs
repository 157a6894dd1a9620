//! The whole terminal, for a view that redraws itself and takes single keys.

use std::io::{Read, Write};
use std::{io, thread};

use crossbeam_channel::Receiver;
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use rustix::termios::{tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// The alternate screen, with no cursor and no wrapping of lines.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const INPUTS_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Key(char),
    Left,
    Right,
    Resized,
    /// Ctrl-Z: call [`Screen::suspend`].
    Suspend,
    /// The process runs again: call [`Screen::enter`].
    Continued,
    /// A signal asks the process to end, or the terminal has gone.
    End,
}

/// Puts the terminal back when it is dropped.
pub struct Screen {
    /// `None` if standard input is no terminal, and so gives no keys.
    modes_before: Option<Termios>,
    shown: Vec<String>,
    pub inputs: Receiver<Input>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let (sender, inputs) = crossbeam_channel::bounded(INPUTS_MAX);
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGTSTP, SIGCONT])?;
        let mut screen = Self { modes_before: tcgetattr(io::stdin()).ok(), shown: Vec::new(), inputs };
        screen.enter()?;
        if screen.modes_before.is_some() {
            let sender = sender.clone();
            thread::Builder::new().name("keys".into()).spawn(move || {
                let mut bytes = [0; 64];
                while let Ok(len @ 1..) = io::stdin().read(&mut bytes) {
                    keys(&bytes[..len]).into_iter().try_for_each(|key| sender.send(key))?;
                }
                sender.send(Input::End)
            })?;
        }
        thread::Builder::new().name("signals".into()).spawn(move || {
            signals.forever().try_for_each(|signal| {
                sender.send(match signal {
                    SIGWINCH => Input::Resized,
                    SIGTSTP => Input::Suspend,
                    SIGCONT => Input::Continued,
                    _ => Input::End,
                })
            })
        })?;
        Ok(screen)
    }

    pub fn enter(&mut self) -> io::Result<()> {
        if let Some(mut modes) = self.modes_before.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            modes.special_codes[SpecialCodeIndex::VTIME] = 0;
            tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        self.forget_shown();
        send(ENTER)
    }

    fn leave(&self) -> io::Result<()> {
        if let Some(modes) = &self.modes_before {
            tcsetattr(io::stdin(), OptionalActions::Now, modes)?;
        }
        send(LEAVE)
    }

    /// Returns when the process is continued.
    pub fn suspend(&self) -> io::Result<()> {
        self.leave()?;
        emulate_default_handler(SIGTSTP)
    }

    /// Columns and lines.
    pub fn size() -> (usize, usize) {
        let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }

    /// The next `draw` writes every line.
    pub fn forget_shown(&mut self) {
        self.shown.clear();
    }

    /// Writes only the lines that have changed, so that a selection elsewhere stays.
    pub fn draw(&mut self, lines: Vec<String>) -> io::Result<()> {
        let changed = lines.iter().enumerate().filter(|&(index, line)| self.shown.get(index) != Some(line));
        let text =
            String::from_iter(changed.map(|(index, line)| format!("\x1b[{};1H\x1b[K{line}", index + 1)));
        self.shown = lines;
        send(&text)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        self.leave().ok();
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// A special key arrives as one sequence, whose letters are no keys.
fn keys(bytes: &[u8]) -> Vec<Input> {
    match bytes {
        [0x1b, b'[' | b'O', b'D'] => vec![Input::Left],
        [0x1b, b'[' | b'O', b'C'] => vec![Input::Right],
        [0x1b, ..] => Vec::new(),
        _ => bytes.iter().map(|&byte| Input::Key(byte.into())).collect(),
    }
}
