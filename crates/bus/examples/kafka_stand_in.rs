//! Runs librdkafka's mock cluster on loopback until it is killed, and prints its address.

fn main() -> Result<(), rdkafka::error::KafkaError> {
    let cluster = rdkafka::mocking::MockCluster::new(3)?;
    println!("kafka://{}", cluster.bootstrap_servers());
    loop {
        std::thread::park();
    }
}
