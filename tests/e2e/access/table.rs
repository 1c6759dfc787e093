//! Each cell of the table in `docs/security.md`, as a test.

macro_rules! table {
    ($($action:ident: $owner:ident $collaborator:ident $stranger:ident $administrator:ident)*) => {
        $(mod $action {
            table!(@cell $action owner "alice" $owner);
            table!(@cell $action collaborator "carol" $collaborator);
            table!(@cell $action stranger "bob" $stranger);
            table!(@cell $action administrator "dana" $administrator);
        })*

        #[test]
        fn the_docs_have_this_table() {
            $(
                let cells = [stringify!($action), stringify!($owner), stringify!($collaborator), stringify!($stranger), stringify!($administrator)];
                let row = format!("| {} |", cells.join(" | ").replace('_', " "));
                assert!(include_str!("../../../docs/security.md").to_lowercase().replace('\'', "").contains(&row), "{row}");
            )*
        }
    };
    (@cell $action:ident $role:ident $user:literal $allowed:ident) => {
        #[test]
        fn $role() {
            use crate::access::{act, api_of, expect};
            expect(stringify!($allowed) == "yes", act::$action(&api_of($user)));
        }
    };
}

table! {
    //                         owner  collaborator  stranger  administrator
    list_sandboxes:            yes    yes           yes       yes
    see_the_pool:              yes    yes           yes       yes
    read_the_usage_history:    yes    yes           yes       yes
    write_the_usage_history:   no     no            no        yes
    edit_the_pool:             no     no            no        yes
    create_in_the_owners_name: yes    no            no        yes
    extend:                    yes    no            no        yes
    keep_from_being_reclaimed: yes    no            no        yes
    share:                     yes    no            no        yes
    delete:                    yes    no            no        yes
    delete_the_workspace:      yes    no            no        yes
    hand_over_the_workspace:   no     no            no        yes
    change_the_request:        yes    no            no        yes
    end_early:                 yes    no            no        yes
    put_first:                 no     no            no        yes
    book_maintenance:          no     no            no        yes
    give_an_order_in_anothers_name: no no           no        no
    store_the_pools_webhook:   no     no            no        yes
    quarantine_a_node:         no     no            no        yes
    open_the_console:          yes    yes           no        yes
    reach_ssh:                 yes    yes           no        yes
    restart:                   yes    yes           no        yes
    read_the_log:              yes    yes           no        yes
    read_the_seed:             no     no            no        yes
    read_the_user_data:        yes    no            no        yes
    store_user_data_in_the_owners_name: yes no      no        yes
    create_any_other_secret:   no     no            no        no
    blame_a_deletion_on_another: no   no            no        no
    write_the_status:          no     no            no        no
    strip_the_finalizer:       no     no            no        yes
    edit_the_vm:               no     no            no        no
    start_a_gpu_pod:           no     no            no        yes
    start_a_gpu_vm:            no     no            no        yes
}
