//! The stream to the coordinator. The core decides when to dial; this dials, and carries messages.

use std::{
    collections::VecDeque,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use cluster_proto::{
    limits,
    pb::{self, agents_client::AgentsClient},
    transport::{DialError, Dialer},
};
use tokio::{sync::mpsc, task::JoinSet, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, transport::Channel};

use crate::{AgentError, core::Event, staging::Staging};

/// Far more than the core sends unanswered, so a full queue means a dead stream.
const OUTGOING_MESSAGES: usize = 1024;
const INCOMING_MESSAGES: usize = 16;
/// Within the 90 s that systemd allows a service to stop.
const HAND_ON_TIME: Duration = Duration::from_secs(60);

pub struct Link {
    dialer: Dialer,
    connection: Option<Connection>,
    accepted: CancellationToken,
    /// Logged once, however many tries fail in the same way.
    last_trouble: String,
    /// The exchange about peers of an agent that has said goodbye.
    parting: JoinSet<()>,
    leaving: CancellationToken,
}

/// Dropping it ends the stream, and nothing more is heard from that.
struct Connection {
    outgoing: mpsc::Sender<pb::AgentMessage>,
    incoming: mpsc::Receiver<Incoming>,
    said_goodbye: bool,
    _reader: JoinSet<()>,
    /// From when it is dialled until it is welcomed, which starts the exchange about peers.
    channel: Option<Channel>,
    exchange: JoinSet<()>,
}

#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
enum Incoming {
    Dialled(Channel),
    Orders(pb::Orders),
    Ended(Trouble),
}

struct Trouble {
    reason: String,
    remedy: Option<String>,
    /// Another try would end the same way.
    is_final: bool,
}

impl Link {
    pub fn new(dialer: Dialer, accepted: CancellationToken) -> Self {
        let (last_trouble, parting, leaving) = Default::default();
        Self { dialer, accepted, connection: None, last_trouble, parting, leaving }
    }

    pub fn connect(&mut self, staging: Staging) {
        let (outgoing, messages) = mpsc::channel(OUTGOING_MESSAGES);
        let (sender, incoming) = mpsc::channel(INCOMING_MESSAGES);
        let dialer = self.dialer.clone();
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            let trouble =
                converse(&dialer, staging, messages, &sender).await.err().unwrap_or_else(|| {
                    Trouble::passing("the coordinator closed the connection".into())
                });
            let _ = sender.send(Incoming::Ended(trouble)).await;
        });
        self.connection = Some(Connection {
            outgoing,
            incoming,
            said_goodbye: false,
            _reader: reader,
            channel: None,
            exchange: JoinSet::new(),
        });
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// After a goodbye, lets the coordinator take the kept files that no other node has.
    pub async fn hand_on(&mut self, staging: &Staging, deadline: Option<Instant>) {
        let left = deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now());
        let time = HAND_ON_TIME.min(left);
        if staging.keeps_files() && timeout(time, self.parting.join_next()).await.is_err() {
            tracing::warn!("not all intermediate files were handed on, so some may be made again");
        }
    }

    pub fn give_up(&mut self) {
        if self.connection.take().is_some() {
            self.log(Trouble::passing("the coordinator does not answer".into()));
        }
    }

    pub fn send(&mut self, mut message: pb::AgentMessage, events: &mut VecDeque<Event>) {
        let Some(connection) = &mut self.connection else { return };
        if let Some(pb::agent_message::Message::Hello(hello)) = &mut message.message {
            hello.capabilities.retain(|capability| crate::host::can_serve(capability));
        }
        if let Some(pb::agent_message::Message::Report(report)) = &message.message {
            connection.said_goodbye = report.goodbye.is_some();
            if connection.said_goodbye && !connection.exchange.is_empty() {
                self.leaving.cancel();
                self.parting = std::mem::take(&mut connection.exchange);
            }
        }
        // If the stream has closed instead, the reader is about to say why.
        if let Err(mpsc::error::TrySendError::Full(_)) = connection.outgoing.try_send(message) {
            self.give_up();
            events.push_back(Event::Disconnected);
        }
    }

    pub fn poll(
        &mut self,
        context: &mut Context,
        staging: &Staging,
        events: &mut VecDeque<Event>,
    ) -> Result<(), AgentError> {
        while let Some(connection) = &mut self.connection
            && let Poll::Ready(Some(incoming)) = connection.incoming.poll_recv(context)
        {
            events.push_back(match incoming {
                Incoming::Dialled(channel) => {
                    connection.channel = Some(channel);
                    Event::Connected { kept_jobs: staging.kept_jobs() }
                }
                Incoming::Orders(orders) => {
                    if let Some(channel) = connection.channel.take_if(|_| orders.welcome.is_some())
                    {
                        connection
                            .exchange
                            .spawn(staging.join_peers(channel, self.leaving.clone()));
                        tracing::info!("connected to the coordinator at {}", self.dialer.address());
                        self.last_trouble.clear();
                        self.accepted.cancel();
                    }
                    Event::OrdersArrived(orders)
                }
                Incoming::Ended(_) if connection.said_goodbye => {
                    self.disconnect();
                    Event::Disconnected
                }
                Incoming::Ended(Trouble { reason, remedy, is_final: true }) => {
                    return Err(AgentError::Refused { reason, remedy });
                }
                Incoming::Ended(trouble) => {
                    self.disconnect();
                    self.log(trouble);
                    Event::Disconnected
                }
            });
        }
        Ok(())
    }

    fn log(&mut self, Trouble { reason, remedy, .. }: Trouble) {
        if reason != self.last_trouble {
            let remedy = remedy.map(|remedy| format!(" ({remedy})")).unwrap_or_default();
            tracing::warn!("{reason}; still trying{remedy}");
            self.last_trouble = reason;
        }
    }
}

async fn converse(
    dialer: &Dialer,
    staging: Staging,
    messages: mpsc::Receiver<pb::AgentMessage>,
    incoming: &mpsc::Sender<Incoming>,
) -> Result<(), Trouble> {
    let channel = dialer.connect().await?;
    // The receiver goes only with the connection, which also aborts this task.
    let _ = incoming.send(Incoming::Dialled(channel.clone())).await;
    let (mut early_fetches, for_early) = (JoinSet::new(), channel.clone());
    early_fetches.spawn(async move { staging.fetch_early(for_early).await });
    let mut client = AgentsClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
    let mut stream = client.session(ReceiverStream::new(messages)).await?.into_inner();
    let mut inputs_ahead = Vec::new();
    while let Some(mut orders) = stream.message().await? {
        inputs_ahead.append(&mut orders.inputs_ahead);
        if let Some(grant) = orders.grants.first_mut() {
            grant.inputs.splice(..0, std::mem::take(&mut inputs_ahead));
        }
        let _ = incoming.send(Incoming::Orders(orders)).await;
    }
    Ok(())
}

impl Trouble {
    fn passing(reason: String) -> Self {
        Self { reason, remedy: None, is_final: false }
    }
}

impl From<DialError> for Trouble {
    fn from(error: DialError) -> Self {
        Self { reason: error.to_string(), remedy: error.remedy(), is_final: error.ends_an_agent() }
    }
}

impl From<Status> for Trouble {
    fn from(status: Status) -> Self {
        let remedy = match status.code() {
            Code::AlreadyExists => {
                Some("stop the other agent, or join this one under another --name")
            }
            Code::PermissionDenied | Code::Unauthenticated => {
                Some("join again with a token from `cluster token create --role agent`")
            }
            Code::InvalidArgument | Code::FailedPrecondition => None,
            _ => return Self::passing(format!("lost the coordinator: {}", status.message())),
        };
        let reason = format!("the coordinator refused this agent: {}", status.message());
        Self { reason, remedy: remedy.map(String::from), is_final: true }
    }
}
