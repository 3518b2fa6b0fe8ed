//! The relay of a tunnel, between real sockets.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use sandyard_protocol::egress::relay::copy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), listener.accept().await.unwrap().0)
}

#[tokio::test]
async fn the_end_of_a_long_stream_arrives_while_the_connection_stays_open() {
    let ((mut server, from), (to, mut program)) = (pair().await, pair().await);
    tokio::spawn(async move { copy(&from, &to, &AtomicU64::new(0)).await });
    let exchange = async {
        for length in [9_000_001, 1, 5_000_003, 20_000] {
            let (sent, mut received) = (b"0123456".repeat(length / 7 + 1), vec![0; length]);
            tokio::try_join!(server.write_all(&sent[..length]), program.read_exact(&mut received)).unwrap();
            assert!(received == sent[..length]);
        }
        drop(server);
        assert_eq!(program.read(&mut [0]).await.unwrap(), 0);
    };
    tokio::time::timeout(Duration::from_secs(60), exchange).await.expect("the relay holds bytes back");
}
