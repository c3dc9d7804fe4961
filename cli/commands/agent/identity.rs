//! Which of a home's identities an agent uses, and how it gets one.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use cluster_proto::{
    identity::{Role, name_from},
    tls::{self, Credentials, Naming, Token},
    transport::DialError,
};

use crate::{
    commands::join,
    error::{Error, Result},
    home::{Home, host_name},
};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub struct AgentIdentity {
    home: Home,
    naming: Naming,
    token: Option<Token>,
}

impl AgentIdentity {
    /// Fails if `home` neither has such an identity nor can get one.
    pub fn choose(home: &Home, name: Option<String>, token: Option<Token>) -> Result<Self> {
        let can_enrol = token.is_some() || is_admin(home);
        let enrolled = enrolled_names(home);
        let naming = match (name, enrolled.as_slice()) {
            (Some(name), _) => Naming::Exactly(name),
            // As after `cluster join --name`.
            (None, [only]) if !can_enrol => Naming::Exactly(only.clone()),
            (None, _) => Naming::Preferably(name_from(&host_name())),
        };
        if can_enrol || enrolled.iter().any(|name| name == naming.name()) {
            return Ok(Self { home: home.clone(), naming, token });
        }
        let (root, name) = (home.root().display(), naming.name());
        let error = Error::usage(format!("{root} has no identity for an agent named {name}"));
        Err(error.hint(if enrolled.is_empty() {
            let join =
                "get a token with `cluster token create --role agent`, and pass --join TOKEN";
            renaming_remedy(home)
                .map_or(join.to_owned(), |remedy| format!("{remedy}; otherwise {join}"))
        } else {
            format!("pass --join TOKEN, or --name with one of: {}", enrolled.join(", "))
        }))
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
    pub async fn enrol(&self, patience: Option<Duration>) -> Result<Credentials> {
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

/// Reads the value of `--join`. An empty one is an empty variable, and counts as none.
pub fn read_token(text: Option<&str>) -> Result<Option<Token>> {
    match text.filter(|text| !text.is_empty()).map(join::read_token).transpose()? {
        Some(token) if token.role() != Role::Agent => {
            Err(Error::usage(format!("that token has the role {}, not agent", token.role()))
                .hint("make one with `cluster token create --role agent`"))
        }
        token => Ok(token),
    }
}

pub fn is_admin(home: &Home) -> bool {
    Credentials::load(&home.identity_dir()).is_ok_and(|own| own.role() == Role::Admin)
}

pub fn identity_dir(home: &Home, name: &str) -> PathBuf {
    home.agents_dir().join(name).join("identity")
}

/// The folder names of this host's enrolled agents, in order.
pub fn enrolled_names(home: &Home) -> Vec<String> {
    names_in(&home.agents_dir())
}

/// Identities are kept by host name, so a host that is renamed leaves its own behind.
fn renaming_remedy(home: &Home) -> Option<String> {
    let agents = home.agents_dir();
    let own = agents.parent()?;
    fs::read_dir(own.parent()?).ok()?.flatten().find_map(|host| {
        let name = names_in(&host.path().join(agents.file_name()?)).into_iter().next()?;
        let (old, own) = (host.path(), own.display());
        Some(format!(
            "{} holds the agent {name}: if that was this host's name, rename it to {own}",
            old.display()
        ))
    })
}

fn names_in(agents_dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(agents_dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| Credentials::exists(&agents_dir.join(name).join("identity")))
        .collect();
    names.sort();
    names
}
