# hold.pl LOCKED READY RELEASE [MODE FILE]...
#
# Locks the file LOCKED, opens each FILE with MODE (< or +<) until it is delegated, creates READY,
# and does nothing more until RELEASE exists. Then it uses every file, which fails if state was lost.
# Each file must hold the line "old". LOCKED may be empty, for no lock.
use strict;
use warnings;
use Fcntl;
use IO::Handle;
use List::Util qw(pairs);
use Time::HiRes qw(sleep);

my ($locked, $ready, $release, @delegated) = @ARGV;
my @held;

# The server backs each delegation with a kernel lease.
sub is_delegated {
  my $inode = (stat shift)[1];
  open(my $locks, "<", "/proc/locks") or die "/proc/locks: $!";
  grep /LEASE +ACTIVE .*:$inode /, <$locks>;
}

if ($locked) {
  open(my $file, "+<", $locked) or die "open $locked: $!";
  fcntl($file, F_SETLK, my $lock = pack("ssx4qqix4", F_WRLCK, 0, 0, 0, 0)) or die "lock $locked: $!";
  push @held, [$file, "+<", $locked];
}
for (pairs @delegated) {
  my ($mode, $path) = @$_;
  # A client's first OPEN after a pause gets none.
  for (my $attempts = 1; ; $attempts++) {
    open(my $file, $mode, $path) or die "open $path: $!";
    if (is_delegated($file)) {
      push @held, [$file, $mode, $path];
      last;
    }
    $attempts < 100 or die "$path is not delegated";
    close $file or die "close $path: $!";
    sleep 0.1;
  }
}
open(my $note, ">", $ready) or die "$ready: $!";
sleep 0.2 until -e $release;

for (@held) {
  my ($file, $mode, $path) = @$_;
  sysread($file, my $text, 100) // die "read $path: $!";
  $text eq "old\n" or die "$path has the wrong contents";
  $mode eq "<" or syswrite($file, "new\n") && $file->sync or die "write $path: $!";
  close $file or die "close $path: $!";
}
