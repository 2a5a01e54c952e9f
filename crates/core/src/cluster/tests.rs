use super::*;

#[test]
fn a_name_is_enough() {
    assert_eq!(Cluster::parse("name = 'home'").unwrap().name, "home");
}
