//! A TCP link on loopback that can be cut as a cable is: nothing passes, and nothing is closed.

use std::net::SocketAddr;

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{Builder, Runtime},
    sync::watch,
};

pub struct Wire {
    address: SocketAddr,
    is_whole: watch::Sender<bool>,
    _runtime: Runtime,
}

impl Wire {
    pub fn to(target: SocketAddr) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, (is_whole, state)) = (listener.local_addr().unwrap(), watch::channel(true));
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(join(near, target, state.clone()));
            }
        });
        Self { address, is_whole, _runtime: runtime }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn cut(&self) {
        self.is_whole.send_replace(false);
    }

    /// What was held up arrives now.
    pub fn mend(&self) {
        self.is_whole.send_replace(true);
    }
}

async fn join(
    mut near: TcpStream,
    target: SocketAddr,
    mut is_whole: watch::Receiver<bool>,
) -> io::Result<()> {
    until_whole(&mut is_whole).await;
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::try_join!(carry(from_near, to_far, is_whole.clone()), carry(from_far, to_near, is_whole))
        .map(drop)
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut is_whole: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await;
        until_whole(&mut is_whole).await;
        match read? {
            0 => return to.shutdown().await,
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}

async fn until_whole(is_whole: &mut watch::Receiver<bool>) {
    is_whole.wait_for(|is_whole| *is_whole).await.ok();
}
