//! The terminal view's loop: keys change the `App`, which says what to fetch and what to draw.

mod app;
mod cursor;
mod detail;
mod draw;
mod steps;
mod summary;
#[cfg(test)]
mod tests;
mod widgets;

use std::{
    convert::Infallible,
    io, thread,
    time::{Duration, Instant},
};

use app::{App, Data, Flow, Query};
use cluster_client::Client;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    time::sleep,
};

use super::{
    output::LiveOutputs,
    overview::OverviewFetcher,
    pages::{JobPage, TaskPage},
};
use crate::{
    error::{Error, Exit, Result},
    render,
};

const REFRESH: Duration = Duration::from_secs(1);
const TASKS_PER_PAGE: usize = 200;

pub async fn run(client: &Client, job: Option<u64>) -> Result<Exit> {
    let unusable = |error: io::Error| Error::failure(format!("cannot use the terminal: {error}"));
    let mut terminal = ratatui::try_init().map_err(unusable)?;
    let exit = show(&mut terminal, client, App::new(job)).await;
    // After a hang-up there is no terminal left to restore, or to complain to.
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    std::mem::forget(terminal);
    exit.map_err(unusable)
}

async fn show(terminal: &mut DefaultTerminal, client: &Client, mut app: App) -> io::Result<Exit> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut events = read_events();
    let (asked, queries) = watch::channel(app.query());
    let (answer, mut answers) = mpsc::channel(1);
    let mut fetching = std::pin::pin!(fetch(client, queries, answer));
    let mut last_answer = Instant::now();
    let colour = render::colour_allowed();
    loop {
        app.silence = last_answer.elapsed();
        terminal.draw(|frame| draw::screen(frame, &mut app, colour))?;
        tokio::select! {
            Some(event) = events.recv() => {
                if let Event::Key(key) = event? && app.press(key) == Flow::Quit {
                    return Ok(Exit::Success);
                }
                if *asked.borrow() != app.query() {
                    asked.send_replace(app.query());
                }
            }
            Some((query, data)) = answers.recv() => {
                last_answer = Instant::now();
                app.receive(&query, data);
            }
            () = sleep(REFRESH) => {}
            _ = terminate.recv() => return Ok(Exit::Signal(libc::SIGTERM)),
            _ = interrupt.recv() => return Ok(Exit::Signal(libc::SIGINT)),
            never = &mut fetching => match never {},
        }
    }
}

/// Keys and resizes. The thread ends with the process.
fn read_events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, receiver) = mpsc::channel(64);
    thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    receiver
}

/// Answers the latest query, again and again. Calls wait out an outage, while keys keep working.
async fn fetch(
    client: &Client,
    mut queries: watch::Receiver<Query>,
    answers: mpsc::Sender<(Query, Result<Data>)>,
) -> Infallible {
    let (mut overviews, live_outputs) = (OverviewFetcher::default(), LiveOutputs::default());
    loop {
        let query = queries.borrow_and_update().clone();
        let refresh = async {
            let data = match &query {
                Query::Overview { before } => {
                    overviews.refresh(client, *before).await.map(Data::Overview)
                }
                Query::Job { id, filter } => {
                    JobPage::fetch(client, *id, filter, TASKS_PER_PAGE).await.map(Data::Job)
                }
                Query::Task { job, task } => {
                    let page = TaskPage::fetch(client, &live_outputs, *job, *task).await;
                    page.map(Box::new).map(Data::Task)
                }
            };
            let _ = answers.send((query, data)).await;
            sleep(REFRESH).await;
        };
        tokio::select! {
            () = refresh => {}
            Ok(()) = queries.changed() => {}
        }
    }
}
