//! Which partitions each producer writes to. A producer is one connection, so they have one leader.

use std::collections::BTreeMap;

/// The partitions of each of a producer's requests, which it sends in turn.
pub type Route = Vec<Vec<i32>>;

/// The route of producer `number`, of the `producers` that share these partitions. They are cut into
/// runs of `per_request`, and the runs are dealt out. With too few runs, producers share them.
pub fn deal(partitions: &[i32], per_request: u32, producers: u32, number: u32) -> Route {
    let runs = partitions.chunks(per_request as usize);
    let first = number as usize % runs.len();
    runs.skip(first).step_by(producers as usize).map(<[i32]>::to_vec).collect()
}

/// Who leads which of a topic's partitions, by address.
#[derive(Default)]
pub struct Leaders(pub BTreeMap<String, Vec<i32>>);

impl Leaders {
    /// The leader and the route of producer `number`. The leaders take the producers in turn.
    pub fn route(&self, per_request: u32, producers: u32, number: u32) -> (&str, Route) {
        let leaders = self.0.len() as u32;
        let place = number % leaders;
        let (address, partitions) = self.0.iter().nth(place as usize).expect("it is in range");
        let sharing = (producers - place).div_ceil(leaders);
        (address, deal(partitions, per_request, sharing, number / leaders))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_is_written_and_only_through_its_leader() {
        let led = [("a", vec![0, 2, 4, 5, 6]), ("b", vec![1, 3])];
        let leaders = Leaders(led.map(|(address, led)| (address.to_owned(), led)).into());
        let routes =
            |producers| Vec::from_iter((0..producers).map(|it| leaders.route(2, producers, it)));
        assert_eq!(
            routes(2),
            [("a", vec![vec![0, 2], vec![4, 5], vec![6]]), ("b", vec![vec![1, 3]])]
        );
        let shared = ("b", vec![vec![1, 3]]);
        assert_eq!(
            routes(4),
            [("a", vec![vec![0, 2], vec![6]]), shared.clone(), ("a", vec![vec![4, 5]]), shared]
        );
    }
}
