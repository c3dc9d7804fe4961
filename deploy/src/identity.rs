//! Which of a home's identities an agent uses, and how it gets one.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use cluster_client::{
    Home,
    home::{agents_enrolled_in, host_name},
};
use cluster_proto::{
    identity::{Role, name_from},
    pb::{self, identities_client::IdentitiesClient},
    tls::{self, Credentials, Naming, Token},
    transport::{DialError, Dialer, may_pass},
};

use crate::error::{Context, Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const LEAVING_TIME: Duration = Duration::from_secs(3);

/// Identities are kept by host name, so a host that is renamed leaves its own behind in `dir`.
#[derive(Debug)]
pub struct FormerHost {
    pub dir: PathBuf,
    pub agent: String,
    pub own_dir: PathBuf,
}

pub struct AgentIdentity {
    home: Home,
    naming: Naming,
    token: Option<Token>,
}

impl AgentIdentity {
    /// Fails if `home` neither has such an identity nor can get one.
    pub fn choose(home: &Home, name: Option<String>, token: Option<Token>) -> Result<Self> {
        // A home that is out of reach for a moment would look as if it had no identity.
        if let Some(error) = fs::read_dir(home.agents_dir()).err().filter(may_pass) {
            return Err(error).cannot(format!("read {}", home.agents_dir().display()));
        }
        let can_enrol = token.is_some() || is_admin(home);
        let enrolled = home.enrolled_agents();
        let naming = match (name, enrolled.as_slice()) {
            (Some(name), _) => Naming::Exactly(name),
            // As after `cluster join --name`.
            (None, [only]) if !can_enrol => Naming::Exactly(only.clone()),
            (None, _) => Naming::Preferably(name_from(&host_name())),
        };
        if can_enrol || enrolled.iter().any(|name| name == naming.name()) {
            return Ok(Self { home: home.clone(), naming, token });
        }
        let (name, former) = (naming.name().to_owned(), former_host(home).map(Box::new));
        Err(Error::NoIdentity { home: home.root().to_owned(), name, enrolled, former })
    }

    /// If it has to enrol, it does so as a temporary member.
    pub fn temporarily(self) -> Self {
        Self { naming: self.naming.temporarily(), ..self }
    }

    /// Gives up a temporary identity, here and at the coordinator.
    pub async fn leave(&self) -> Result<()> {
        let leaving = async {
            let channel = Dialer::tls(self.dir()).connect().await?;
            IdentitiesClient::new(channel).leave(pb::LeaveRequest {}).await?;
            Ok::<_, cluster_client::Error>(())
        };
        tokio::time::timeout(LEAVING_TIME, leaving).await.cannot("reach the coordinator")??;
        fs::remove_dir_all(self.dir()).cannot(format!("remove {}", self.dir().display()))
    }

    /// The name of its folder. The node's own has a suffix if this one was taken.
    pub fn requested_name(&self) -> &str {
        self.naming.name()
    }

    pub fn dir(&self) -> PathBuf {
        identity_dir(&self.home, self.requested_name())
    }

    pub fn work_dir(&self) -> PathBuf {
        self.dir().with_file_name("work")
    }

    /// Gets the identity unless it is there, waiting for a coordinator that is not up yet.
    pub async fn enrol(&self, patience: Option<Duration>) -> cluster_client::Result<Credentials> {
        let began = Instant::now();
        let (mut pause, mut reported) = (FIRST_PAUSE, String::new());
        loop {
            let error = match self.try_to_enrol().await {
                Ok(credentials) => return Ok(credentials),
                Err(error) => error,
            };
            if !error.is_transient() || patience.is_some_and(|limit| began.elapsed() >= limit) {
                return Err(error.into());
            }
            if error.to_string() != reported {
                reported = error.to_string();
                let remedy =
                    error.remedy().map(|remedy| format!(" ({remedy})")).unwrap_or_default();
                tracing::warn!("waiting to enrol: {reported}{remedy}");
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn try_to_enrol(&self) -> Result<Credentials, DialError> {
        let dir = self.dir();
        match &self.token {
            Some(token) => tls::ensure_enrolled(token, &self.naming, &dir).await,
            None if Credentials::exists(&dir) => Ok(Credentials::load(&dir)?),
            None => tls::enrol_through_admin(&self.home.identity_dir(), &self.naming, &dir).await,
        }
    }
}

pub fn is_admin(home: &Home) -> bool {
    Credentials::load(&home.identity_dir()).is_ok_and(|own| own.role() == Role::Admin)
}

pub fn identity_dir(home: &Home, name: &str) -> PathBuf {
    home.agents_dir().join(name).join("identity")
}

fn former_host(home: &Home) -> Option<FormerHost> {
    let agents = home.agents_dir();
    let own_dir = agents.parent()?;
    fs::read_dir(own_dir.parent()?).ok()?.flatten().find_map(|host| {
        let agent =
            agents_enrolled_in(&host.path().join(agents.file_name()?)).into_iter().next()?;
        Some(FormerHost { dir: host.path(), agent, own_dir: own_dir.to_owned() })
    })
}
