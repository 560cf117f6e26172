use super::*;

#[test]
fn the_search_finds_primes_and_polls_only_when_it_is_long() {
    for (n, prime, polls) in [(1, 2, 0), (64, 311, 0), (2500, 22307, 1)] {
        let mut polled = 0;
        let poll = || {
            polled += 1;
            Ok(())
        };
        assert_eq!((nth_prime(n, poll).unwrap(), polled), (prime, polls));
    }
}

#[test]
fn only_this_rounds_stamp_passes() {
    let task = Task::new(Function::Primes, 1, 3).unwrap();
    let mut bytes = vec![0; task.output_bytes()];
    let payload = Shared::from_mut(&mut bytes);
    task.stamp(7, payload);
    assert!(task.check(7, payload, payload).is_none() && task.check(8, payload, payload).is_some());
    assert_eq!(bytes, [[0; 4], 700_u32.to_ne_bytes()].concat());
}

#[test]
fn the_filter_keeps_the_matches_and_a_lost_one_shows() {
    let task = Task::new(Function::Filter, 1300, 7).unwrap();
    let (mut input, mut output) = (vec![0; 10400], vec![0; 10400]);
    let (input, output) = (Shared::from_mut(&mut input), Shared::from_mut(&mut output));
    let run = || output.slice(..filter(WANTED.into(), input, output));
    task.fill_input(input);
    assert_eq!((run().len(), task.check(WANTED, input, run())), (185 * 8, None));

    let result = run();
    task.erase(result);
    assert!(task.check(WANTED, result, result).is_some());
    task.erase(input);
    assert!(task.check(WANTED, input, run()).is_some());
}
