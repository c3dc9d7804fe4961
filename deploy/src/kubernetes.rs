//! Machines on demand from Kubernetes: a Pod for each, and a Secret of the same name for its token.

use std::{collections::BTreeMap, process::Command, time::Duration};

use serde_json::{Value, json};

use crate::{
    Error, Result, program,
    scale::{Order, Provider, Request, State},
};

const POOL_LABEL: &str = "app.kubernetes.io/instance";
/// The user of the project's own image.
const USER: u32 = 65_532;
/// For an agent to hand back its tasks, and hand on its files.
const GRACE_SECONDS: u32 = 75;

pub struct Kubernetes {
    pub image: String,
    pub namespace: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    /// The user's own, such as `--context`.
    pub kubectl_arguments: Vec<String>,
    pub call_timeout: Duration,
}

/// Of a taint with this key. What is `None` may be anything.
#[derive(Clone, Debug)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Kubernetes {
    /// Stays with kubectl's present context and namespace. Otherwise a user who turned to another
    /// would get Pods and tokens there, and leave behind those that are here.
    pub async fn in_present_context(mut self) -> Self {
        // There is none in a Pod. Any other fault shows again at the next call.
        let config = self.kubectl(&["config", "view", "--minify", "--output=json"], "").await;
        let config: Value = serde_json::from_str(&config.unwrap_or_default()).unwrap_or_default();
        let present = &config["contexts"][0];
        if let Some(name) = present["name"].as_str() {
            let namespace = present["context"]["namespace"].as_str().unwrap_or("default");
            let namespace = self.namespace.as_deref().unwrap_or(namespace);
            // First, so that the user's own win.
            let first = [format!("--context={name}"), format!("--namespace={namespace}")];
            self.kubectl_arguments.splice(..0, first);
        }
        self
    }

    async fn kubectl(&self, words: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new("kubectl");
        command.args(words).args(&self.kubectl_arguments);
        command.args(self.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        program::run_within(command, input.as_bytes(), self.call_timeout).await
    }

    /// It meets the `restricted` Pod Security Standard.
    fn pod(&self, order: &Order) -> Value {
        let machine = order.machine;
        let mut needs = json!({ "cpu": machine.cpus.to_string() });
        if let Some(bytes) = machine.memory {
            needs["memory"] = bytes.to_string().into();
        }
        if machine.gpus > 0 {
            needs["nvidia.com/gpu"] = machine.gpus.to_string().into();
        }
        let mut arguments = order.agent_arguments(machine.time);
        arguments.push("--work-dir=/scratch".to_owned());
        // Kubernetes would expand `$(NAME)`.
        let arguments = Vec::from_iter(arguments.iter().map(|word| word.replace('$', "$$")));
        let token = json!({ "secretKeyRef": { "name": order.name, "key": "token" } });
        let tolerations = self.tolerations.iter().map(|Toleration { key, value, effect }| {
            let operator = if value.is_some() { "Equal" } else { "Exists" };
            json!({ "key": key, "operator": operator, "value": value, "effect": effect })
        });
        let tolerations = Vec::from_iter(tolerations);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata(order),
            "spec": {
                "restartPolicy": "Never",
                "nodeSelector": self.node_selector,
                "tolerations": tolerations,
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": USER,
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
                "containers": [{
                    "name": "agent",
                    "image": self.image,
                    "command": ["cluster"],
                    "args": arguments,
                    "env": [
                        { "name": "CLUSTER_HOME", "value": "/state" },
                        { "name": "CLUSTER_AGENT_JOIN", "valueFrom": token },
                    ],
                    "resources": { "requests": needs, "limits": needs },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "capabilities": { "drop": ["ALL"] },
                    },
                    "volumeMounts": [
                        { "name": "state", "mountPath": "/state" },
                        { "name": "scratch", "mountPath": "/scratch" },
                    ],
                }],
                "volumes": [{ "name": "state", "emptyDir": {} }, { "name": "scratch", "emptyDir": {} }],
            },
        })
    }

    /// It is created, never applied, which would copy the token into an annotation.
    fn secret_and_pod(&self, order: &Order) -> String {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata(order),
            "immutable": true,
            "stringData": { "token": order.token },
        });
        json!({ "apiVersion": "v1", "kind": "List", "items": [secret, self.pod(order)] })
            .to_string()
    }
}

impl Provider for Kubernetes {
    const NAME: &str = "Kubernetes";
    const LACKS: &[&str] = &[cluster_proto::spec::IMAGE, cluster_proto::spec::APPTAINER];

    fn place(&self) -> String {
        let (namespace, nodes) =
            (self.namespace.as_deref().unwrap_or(""), json!(self.node_selector));
        format!("{namespace} {} {nodes}", self.kubectl_arguments.join(" "))
    }

    fn describe(&self, order: &Order) -> Result<String> {
        Ok(format!("{:#}", self.pod(order)))
    }

    async fn check(&self, order: &Order<'_>) -> Result<()> {
        let words = ["create", "--dry-run=server", "--filename=-"];
        self.kubectl(&words, &self.secret_and_pod(order)).await.map(drop)
    }

    async fn ask(&self, order: &Order<'_>) -> Result<String> {
        self.kubectl(&["create", "--filename=-"], &self.secret_and_pod(order)).await?;
        Ok(order.name.clone())
    }

    async fn list(&self, pool: &str) -> Result<Vec<Request>> {
        let selector = format!("--selector={POOL_LABEL}={pool}");
        let answer = self.kubectl(&["get", "pods", &selector, "--output=json"], "").await?;
        let list: Value = serde_json::from_str(&answer).unwrap_or_default();
        let pods = list["items"].as_array();
        let pods = pods.ok_or(Error::Unintelligible { program: "kubectl", answer })?;
        Ok(pods.iter().map(request_of).collect())
    }

    async fn withdraw(&self, requests: &[Request]) -> Result<()> {
        let mut words = vec!["delete", "pods", "--ignore-not-found", "--wait=false"];
        words.extend(requests.iter().map(|request| request.id.as_str()));
        self.kubectl(&words, "").await.map(drop)
    }

    async fn last_words(&self, _: &str) -> String {
        // A Pod's status already has the end of its log.
        String::new()
    }

    async fn clear(&self, name: &str) -> Result<()> {
        let words = ["delete", "pods,secrets", name, "--ignore-not-found", "--wait=false"];
        self.kubectl(&words, "").await.map(drop)
    }
}

fn metadata(order: &Order) -> Value {
    let labels = json!({ POOL_LABEL: order.pool, "app.kubernetes.io/managed-by": "cluster-scale" });
    json!({ "name": order.name, "labels": labels })
}

fn request_of(pod: &Value) -> Request {
    let (metadata, status) = (&pod["metadata"], &pod["status"]);
    let state = match status["phase"].as_str() {
        _ if metadata["deletionTimestamp"].is_string() => State::Ending,
        Some("Pending") => State::Waiting,
        Some("Succeeded") => State::Succeeded,
        Some("Failed") => State::Failed,
        _ => State::Running,
    };
    let container = &status["containerStatuses"][0]["state"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let unscheduled = conditions.filter(|condition| condition["type"] == "PodScheduled");
    let mut sources =
        [status, &container["terminated"], &container["waiting"]].into_iter().chain(unscheduled);
    let words = sources.find_map(|source| {
        let parts = [source["reason"].as_str()?].into_iter().chain(source["message"].as_str());
        Some(Vec::from_iter(parts.map(str::trim)).join(": "))
    });
    let name = metadata["name"].as_str().unwrap_or_default().to_owned();
    Request { id: name.clone(), name, state, words: words.unwrap_or_default() }
}
