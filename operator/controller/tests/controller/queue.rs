use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use sandyard_controller::queue::Queue;
use tokio::time::Instant;

const MUCH_LATER: Duration = Duration::from_secs(1000);

fn due(queue: &Queue<&'static str>) -> Vec<&'static str> {
    std::iter::from_fn(|| queue.next().now_or_never()).collect()
}

#[tokio::test]
async fn an_item_waits_once_at_its_earliest_time() {
    let queue = Queue::default();
    queue.add_after("brought forward", MUCH_LATER);
    queue.add_after("later", Duration::MAX);
    for item in ["a", "a", "brought forward"] {
        queue.add(item);
    }
    queue.add_after("a", MUCH_LATER);
    assert_eq!(due(&queue), ["a", "brought forward"]);
    queue.done("a");
    queue.done("brought forward");
    assert_eq!(due(&queue), [""; 0]);
}

#[tokio::test]
async fn an_item_never_runs_beside_itself_and_no_change_is_lost() {
    let queue = Queue::default();
    queue.add("a");
    assert_eq!(due(&queue), ["a"]);
    queue.add_after("a", MUCH_LATER);
    queue.add("a");
    queue.add_after("a", MUCH_LATER);
    assert_eq!(due(&queue), [""; 0]);
    queue.done("a");
    assert_eq!(due(&queue), ["a"]);
    queue.add_after("a", MUCH_LATER);
    queue.done("a");
    assert_eq!(due(&queue), [""; 0]);
}

#[tokio::test]
async fn a_waiting_consumer_wakes_for_an_earlier_item_and_not_before_its_time() {
    let (queue, delay) = (Queue::default(), Duration::from_millis(20));
    queue.add_after("later", MUCH_LATER);
    let mut next = pin!(queue.next());
    assert_eq!(next.as_mut().now_or_never(), None);
    let added = Instant::now();
    queue.add_after("soon", delay);
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), next).await, Ok("soon"));
    assert!(added.elapsed() >= delay);
}
