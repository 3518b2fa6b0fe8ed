use sandyard_core::users::{groups_of, parse_passwd};

#[test]
fn an_account_has_its_own_group_and_those_that_list_it() {
    let user = parse_passwd("dev:x:1234:50::/home/dev:/bin/sh").next().unwrap();
    let table = "wheel:x:10:root,dev\nbroken\ndevs:x:11:developer\nstaff:x:50:dev\nlow:x:4:a, dev\nbare:x:12";
    assert_eq!(groups_of(&user, table), [4, 10, 50]);
}

#[test]
fn an_id_that_would_leave_a_process_root_is_no_account() {
    assert_eq!(parse_passwd("a:x:4294967295:1::/:\nb:x:1:4294967295::/:\nc:x:-1:1::/:").count(), 0);
}
