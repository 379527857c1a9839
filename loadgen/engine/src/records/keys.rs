//! Record keys, drawn evenly, in turn, or by Zipf's law.

use fastrand::Rng;

use ringlog_loadgen_model::workload::{Keys, Workload};

/// A key is its rank in this many decimal digits.
const KEY_BYTES: usize = 8;

/// The keys of a workload, shared by all its producers.
pub enum KeySpace {
    None,
    Uniform {
        count: u32,
    },
    RoundRobin {
        count: u32,
    },
    /// For each rank, the summed weight of the keys up to it.
    Zipf {
        cumulative: Vec<f64>,
    },
}

impl KeySpace {
    pub fn new(workload: &Workload) -> Self {
        let count = workload.key_count;
        match workload.keys {
            Keys::None => Self::None,
            Keys::Uniform => Self::Uniform { count },
            Keys::RoundRobin => Self::RoundRobin { count },
            Keys::Zipf => {
                let mut sum = 0.0;
                let add_weight = |rank| {
                    sum += f64::from(rank).powf(-workload.zipf_exponent);
                    sum
                };
                Self::Zipf { cumulative: (1..=count).map(add_weight).collect() }
            }
        }
    }

    /// The key for a producer's record number `index`.
    pub fn draw(&self, index: u64, rng: &mut Rng) -> Option<[u8; KEY_BYTES]> {
        let mut rank = match self {
            Self::None => return None,
            Self::Uniform { count } => rng.u32(..*count),
            Self::RoundRobin { count } => (index % u64::from(*count)) as u32,
            Self::Zipf { cumulative } => {
                let point = rng.f64() * cumulative.last()?;
                cumulative.partition_point(|sum| *sum < point) as u32
            }
        };
        let mut key = [0; KEY_BYTES];
        for digit in key.iter_mut().rev() {
            *digit = b'0' + (rank % 10) as u8;
            rank /= 10;
        }
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(keys: Keys) -> Vec<f64> {
        let space = KeySpace::new(&Workload { keys, key_count: 4, ..Workload::default() });
        let mut rng = Rng::with_seed(1);
        let mut shares = vec![0.0; 4];
        for index in 0..100_000 {
            let key = space.draw(index, &mut rng).unwrap();
            shares[str::from_utf8(&key).unwrap().parse::<usize>().unwrap()] += 1e-5;
        }
        shares
    }

    #[test]
    fn keys_follow_their_distribution() {
        let cases = [
            (Keys::Uniform, [0.25; 4]),
            (Keys::RoundRobin, [0.25; 4]),
            (Keys::Zipf, [0.48, 0.24, 0.16, 0.12]),
        ];
        for (keys, expected) in cases {
            for (share, expected) in shares(keys).into_iter().zip(expected) {
                assert!((share - expected).abs() < 0.01, "{keys:?}: {share} for {expected}");
            }
        }
    }
}
