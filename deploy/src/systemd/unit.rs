//! What a unit consists of, written either as a file or as arguments to `systemd-run`.

use cluster_client::home::host_name;

use super::{PasswordFile, Scope, Service, system};

/// The first line of each unit file that `service install` writes.
const HEADER: &str = "# Change this unit with `cluster service install` or `systemctl edit`.";

type Property = (&'static str, &'static str);

const SUPERVISION: &[Property] = &[
    ("Type", "notify"),
    ("Restart", "on-failure"),
    ("RestartSec", "1"),
    // Bad settings, or a refusal by the cluster: another try would end the same way.
    ("RestartPreventExitStatus", "2 3"),
    ("WatchdogSec", "60"),
];

const AGENT: &[Property] = &[
    // The agent stops its own tasks first, so that it can hand them back.
    ("KillMode", "mixed"),
    // A task that runs out of memory must not take the others with it.
    ("OOMPolicy", "continue"),
    ("Delegate", "yes"),
    ("TasksMax", "infinity"),
];

/// It must be left to call its provider, to give its machines back.
const SCALE: &[Property] = &[("KillMode", "mixed"), ("TimeoutStopSec", "180")];

/// These need no privilege, so they also hold in a user's unit.
const COORDINATOR_FILTERS: &[Property] = &[
    ("UMask", "0077"),
    ("NoNewPrivileges", "yes"),
    ("LockPersonality", "yes"),
    ("MemoryDenyWriteExecute", "yes"),
    ("RestrictAddressFamilies", "AF_INET AF_INET6 AF_UNIX"),
    ("RestrictNamespaces", "yes"),
    ("RestrictRealtime", "yes"),
    ("RestrictSUIDSGID", "yes"),
    ("SystemCallArchitectures", "native"),
    ("SystemCallFilter", "@system-service"),
    ("SystemCallFilter", "~@privileged"),
    ("SystemCallErrorNumber", "EPERM"),
];

const COORDINATOR_SANDBOX: &[Property] = &[
    ("CapabilityBoundingSet", ""),
    ("PrivateDevices", "yes"),
    ("PrivateTmp", "yes"),
    ("ProtectClock", "yes"),
    ("ProtectControlGroups", "yes"),
    ("ProtectHome", "yes"),
    ("ProtectHostname", "yes"),
    ("ProtectKernelLogs", "yes"),
    ("ProtectKernelModules", "yes"),
    ("ProtectKernelTunables", "yes"),
    ("ProtectProc", "invisible"),
    ("ProtectSystem", "strict"),
    ("RemoveIPC", "yes"),
];

/// The settings that systemd 239, the oldest we support, lacks, and the version that brought each.
const NEWER_SETTINGS: &[(&str, u32)] = &[
    ("ProtectHostname", 242),
    ("RestrictSUIDSGID", 242),
    ("OOMPolicy", 243),
    ("ProtectKernelLogs", 244),
    ("ProtectClock", 245),
    ("ProtectProc", 247),
];

#[derive(Debug)]
pub struct Unit {
    pub service: Service,
    pub scope: Scope,
    /// Absolute paths, both.
    pub home: String,
    pub program: String,
    pub arguments: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub environment: Vec<String>,
    pub passwords: Option<PasswordFile>,
    pub memory_limit: Option<u64>,
}

impl Unit {
    pub fn file_text(&self, version: u32) -> String {
        let assign = |(name, value): (&str, String)| format!("{name}={value}");
        // Other hosts may share a user's files, and each has its own copy of the program.
        let program =
            quote(&self.program).replace(&format!("/hosts/{}/", host_name()), "/hosts/%H/");
        let arguments = self.words().map(|argument| quote(&argument));
        let command: Vec<_> = [program].into_iter().chain(arguments).collect();
        let target = if self.scope == Scope::System { "multi-user" } else { "default" };

        let mut lines = vec![HEADER.to_owned(), "[Unit]".to_owned()];
        lines.extend(self.unit_properties().into_iter().map(assign));
        lines.extend(self.host_condition());
        lines.push(format!("\n[Service]\nExecStart={}", command.join(" ")));
        lines.extend(self.variables().map(|pair| format!("Environment={}", quote(&pair))));
        lines.extend(self.environment_file().map(|setting| setting.replace('%', "%%")));
        lines.extend(self.service_properties(version).into_iter().map(assign));
        lines.push(format!("\n[Install]\nWantedBy={target}.target\n"));
        lines.join("\n")
    }

    pub fn systemd_run_arguments(&self, version: u32) -> Vec<String> {
        let mut words = vec![format!("--unit={}", self.service.unit_name()), "--collect".into()];
        let properties = self.unit_properties().into_iter().chain(self.service_properties(version));
        words.extend(properties.map(|(name, value)| format!("--property={name}={value}")));
        words.extend(self.variables().map(|pair| format!("--setenv={pair}")));
        words.extend(self.environment_file().map(|setting| format!("--property={setting}")));
        words.extend(["--".to_owned(), self.program.clone()]);
        words.extend(self.words());
        words
    }

    /// Keeps a user's unit from starting on every host that shares their files.
    fn host_condition(&self) -> Option<String> {
        let home = self.home.replace('%', "%%");
        (self.scope == Scope::User).then(|| match self.service {
            Service::Agent => format!("ConditionPathIsDirectory={home}/hosts/%H/agents"),
            Service::Coordinator | Service::Scale => format!("ConditionHost={}", host_name()),
        })
    }

    fn variables(&self) -> impl Iterator<Item = String> {
        [format!("CLUSTER_HOME={}", self.home)].into_iter().chain(self.environment.clone())
    }

    fn environment_file(&self) -> Option<String> {
        self.passwords.as_ref().map(|file| format!("EnvironmentFile=-{}", file.path))
    }

    /// systemd expands variables in arguments, however the unit was made.
    fn words(&self) -> impl Iterator<Item = String> {
        let arguments = self.arguments.iter().map(|argument| argument.replace('$', "$$"));
        [self.service.to_string()].into_iter().chain(arguments)
    }

    fn unit_properties(&self) -> Vec<(&'static str, String)> {
        let mut properties = vec![
            ("Description", format!("cluster {}", self.service)),
            ("StartLimitIntervalSec", "0".to_owned()),
        ];
        if self.scope == Scope::System {
            properties.push(("Wants", "network-online.target".to_owned()));
            properties.push(("After", "network-online.target".to_owned()));
        }
        properties
    }

    fn service_properties(&self, version: u32) -> Vec<(&'static str, String)> {
        let identifier = self.service.identifier();
        let mut properties = vec![("SyslogIdentifier", identifier.clone())];
        if self.scope == Scope::System {
            properties.push(("User", system::user_name(self.service).to_owned()));
            properties.push(("StateDirectory", identifier));
            properties.push(("StateDirectoryMode", "0700".to_owned()));
        }
        let fixed: &[&[Property]] = match (self.service, self.scope) {
            // The second folder is the `HOME` of tasks, apart from the agent's own files.
            (Service::Agent, Scope::System) => {
                &[&[("StateDirectory", "cluster")], SUPERVISION, AGENT]
            }
            (Service::Agent, Scope::User) => &[SUPERVISION, AGENT],
            (Service::Coordinator, Scope::System) => {
                &[SUPERVISION, COORDINATOR_FILTERS, COORDINATOR_SANDBOX]
            }
            (Service::Coordinator, Scope::User) => &[SUPERVISION, COORDINATOR_FILTERS],
            (Service::Scale, _) => &[SUPERVISION, SCALE],
        };
        properties.extend(fixed.concat().into_iter().map(|(name, value)| (name, value.to_owned())));
        properties.extend(self.memory_limit.map(|bytes| ("MemoryMax", bytes.to_string())));
        properties.retain(|(name, _)| {
            NEWER_SETTINGS.iter().all(|(newer, since)| newer != name || version >= *since)
        });
        properties
    }
}

/// The arguments in a unit file's command, whether we wrote it or `systemd-run` did.
pub fn arguments_in(file_text: &str) -> Option<Vec<String>> {
    let arguments = command_in(file_text)?.into_iter().skip(2);
    Some(arguments.map(|argument| argument.replace("%%", "%").replace("$$", "$")).collect())
}

pub fn command_in(file_text: &str) -> Option<Vec<String>> {
    shlex::split(file_text.lines().rev().find_map(|line| line.strip_prefix("ExecStart="))?)
}

/// One word of a unit file.
fn quote(word: &str) -> String {
    let word = word.replace('%', "%%");
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/=:._-".contains(c)) {
        return word;
    }
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

#[cfg(test)]
mod tests {
    use super::{super::passwords::SYSTEM_FILE, *};

    fn packaged(service: Service) -> Unit {
        Unit {
            service,
            scope: Scope::System,
            program: "/usr/lib/cluster/cluster".to_owned(),
            arguments: Vec::new(),
            home: system::home_path(service).display().to_string(),
            environment: Vec::new(),
            passwords: (service == Service::Coordinator)
                .then(|| PasswordFile { path: SYSTEM_FILE.to_owned(), takes_variables: false }),
            memory_limit: None,
        }
    }

    #[test]
    fn packaged_units_are_those_that_install_writes() {
        let agent = include_str!("../../systemd/cluster-agent.service");
        let coordinator = include_str!("../../systemd/cluster-coordinator.service");
        assert_eq!(packaged(Service::Agent).file_text(u32::MAX), agent);
        assert_eq!(packaged(Service::Coordinator).file_text(u32::MAX), coordinator);
    }

    /// Each is in the `TRANSIENT-SETTINGS.md` of systemd 239, or in its `[Install]` section.
    const KNOWN_TO_239: &str = "After CapabilityBoundingSet ConditionHost ConditionPathIsDirectory \
        Delegate Description Environment EnvironmentFile ExecStart KillMode LockPersonality \
        MemoryDenyWriteExecute \
        MemoryMax NoNewPrivileges PrivateDevices PrivateTmp ProtectControlGroups ProtectHome \
        ProtectKernelModules ProtectKernelTunables ProtectSystem RemoveIPC Restart \
        RestartPreventExitStatus RestartSec RestrictAddressFamilies RestrictNamespaces \
        RestrictRealtime StartLimitIntervalSec StateDirectory StateDirectoryMode SyslogIdentifier \
        SystemCallArchitectures SystemCallErrorNumber SystemCallFilter TasksMax Type UMask User \
        WantedBy Wants WatchdogSec";

    #[test]
    fn units_for_systemd_239_have_only_settings_that_it_knows() {
        for service in [Service::Agent, Service::Coordinator] {
            for scope in [Scope::System, Scope::User] {
                let unit = Unit { scope, memory_limit: Some(1 << 30), ..packaged(service) };
                let text = unit.file_text(239);
                for (name, _) in text.lines().filter_map(|line| line.split_once('=')) {
                    assert!(KNOWN_TO_239.split(' ').any(|known| known == name), "{name}");
                }
            }
        }
    }

    #[test]
    fn each_version_gets_all_the_hardening_that_it_knows() {
        let unit = packaged(Service::Coordinator);
        let arguments = unit.systemd_run_arguments(245).join(" ");
        assert!(arguments.contains("ProtectClock=yes") && !arguments.contains("ProtectProc"));
        assert_eq!(unit.file_text(247), unit.file_text(u32::MAX));
    }

    #[test]
    fn arguments_are_read_back_as_they_were_given() {
        let arguments = ["--slots=2", "--label=100%", "--label=$HOME", r#"--label=a"b\c'd"#];
        let unit =
            Unit { arguments: arguments.map(String::from).to_vec(), ..packaged(Service::Agent) };
        assert_eq!(arguments_in(&unit.file_text(u32::MAX)), Some(unit.arguments));
    }
}
