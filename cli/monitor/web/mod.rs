//! Serves the browser view on loopback, to whoever has the secret in its address.

mod api;
mod timeline;

use std::net::{Ipv4Addr, SocketAddr};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use cluster_client::Client;
use tokio::net::TcpListener;

use crate::error::{Error, Result};

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Path, type and content.
const ASSETS: [(&str, &str, &str); 14] = [
    ("", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("poll.js", SCRIPT, include_str!("assets/poll.js")),
    ("position.js", SCRIPT, include_str!("assets/position.js")),
    ("choices.js", SCRIPT, include_str!("assets/choices.js")),
    ("parts.js", SCRIPT, include_str!("assets/parts.js")),
    ("overview.js", SCRIPT, include_str!("assets/overview.js")),
    ("job.js", SCRIPT, include_str!("assets/job.js")),
    ("steps.js", SCRIPT, include_str!("assets/steps.js")),
    ("timeline.js", SCRIPT, include_str!("assets/timeline.js")),
    ("plot.js", SCRIPT, include_str!("assets/plot.js")),
    ("task.js", SCRIPT, include_str!("assets/task.js")),
];

/// With Trusted Types on and no policy allowed, the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct WebServer {
    listener: TcpListener,
    address: SocketAddr,
    secret: String,
}

impl WebServer {
    pub async fn bind(port: u16) -> Result<Self> {
        let refused = |error| {
            Error::usage(format!("cannot listen on 127.0.0.1:{port}: {error}"))
                .hint("choose another --port, or leave it out")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(Error::failure)?;
        Ok(Self { listener, address, secret: hex::encode(secret) })
    }

    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.secret)
    }

    pub async fn serve(self, client: Client) -> Result<()> {
        let root = format!("/{}/", self.secret);
        let to_root = Redirect::temporary(&root);
        let mut routes = Router::new()
            .nest("/{secret}/api", api::routes(client))
            .route("/{secret}", get(async move || to_root));
        for (path, kind, content) in ASSETS {
            let asset = async move || ([(header::CONTENT_TYPE, kind)], content);
            routes = routes.route(&format!("/{{secret}}/{path}"), get(asset));
        }
        let secret = blake3::hash(self.secret.as_bytes());
        let routes = routes.layer(middleware::from_fn_with_state(secret, guard));
        axum::serve(self.listener, routes).await.map_err(Error::failure)
    }
}

/// The secret keeps out this machine's other users. The host's name keeps out a page that points
/// its own name at loopback; any port will do, since ssh may forward from another.
async fn guard(State(secret): State<blake3::Hash>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback =
        host.is_some_and(|host| matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]"));
    let offered = request.uri().path().split('/').nth(1).unwrap_or_default();
    // Hashes compare in constant time.
    let mut response = if is_loopback && blake3::hash(offered.as_bytes()) == secret {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "Open the address that `cluster web` printed.\n").into_response()
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
