use super::*;
use crate::balancer::{BrokerModel, ClusterModel, Goal, plan};

fn model(image: &Image) -> ClusterModel<'_> {
    let brokers = image
        .brokers()
        .map(|it| (it.id, BrokerModel { rack: it.rack.as_deref(), is_up: it.is_active() }));
    let topics = image.topics().map(|it| (&*it.name, it.partitions.iter().collect()));
    ClusterModel { brokers: brokers.collect(), topics: topics.collect() }
}

/// Plans from the controller's own image, and plays the brokers that carry the moves out.
fn rebalance(rig: &mut Rig, goal: &Goal) {
    let image = rig.image().clone();
    for planned in plan(&model(&image), goal).unwrap() {
        let key = image.topic(planned.topic).unwrap().key(planned.index);
        rig.controller.reassign(key, &planned.to).unwrap();
        if !planned.added_replicas().is_empty() {
            rig.set_isr(key, &NodeId::to_wire(&rig.state(key).replicas));
        }
        if rig.state(key).is_reassigning() {
            rig.complete_transfer(key);
        }
        assert_eq!(rig.state(key).replicas, planned.to);
    }
}

#[test]
fn moves_planned_from_the_image_fill_a_new_broker_and_drain_an_old_one() {
    let mut rig = Rig::new(3);
    rig.controller.create_topic(spread("t", 12, 3)).unwrap();
    rig.start(4, |_| {});
    let replicas = |rig: &Rig| [1, 2, 3, 4].map(|id| rig.image().partitions_on(NodeId(id)).count());
    assert_eq!(replicas(&rig), [12, 12, 12, 0]);

    let even = Goal::Balance { topics: Vec::new(), replicas: None };
    rebalance(&mut rig, &even);
    assert_eq!(replicas(&rig), [9; 4]);
    assert!(plan(&model(rig.image()), &even).unwrap().is_empty());

    rebalance(&mut rig, &Goal::Drain(NodeId(1)));
    assert_eq!(replicas(&rig), [0, 12, 12, 12]);
}
