# build.pl DIRECTORY LOCAL_DIRECTORY TALLY STOP
#
# Changes files as a build does, and dies at the first call that fails or byte that is wrong.
# It adds a byte to TALLY for each step. Once STOP exists, it checks the server's own directory too.
use strict;
use warnings;
use Fcntl qw(:DEFAULT O_DIRECT);

my ($directory, $local_directory, $tally, $stop) = @ARGV;
my $KEPT_STEPS = 8;

# Some take several WRITEs, and so a COMMIT.
sub contents { my $step = shift; "step $step\n" x ($step % 16 == 5 ? 150_000 : 1 + $step * 37 % 900) }

sub put { my ($file, $text) = @_; (syswrite($file, $text) // -1) == length $text or die "write: $!" }

sub set_lock {
  my ($file, $kind) = @_;
  fcntl($file, F_SETLK, my $lock = pack("ssx4qqix4", $kind, 0, 0, 0, 0)) or die "fcntl: $!";
}

sub expect_file {
  my ($path, $flags, $expected) = @_;
  sysopen(my $file, $path, O_RDONLY | $flags) or die "open $path: $!";
  my $text = "";
  1 while sysread($file, $text, 1 << 20, length $text) // die "read $path: $!";
  close $file or die "close $path: $!";
  $text eq $expected or die "$path has the wrong contents";
}

sub expect_step {
  my ($step, $flags) = @_;
  expect_file("$step/$_", $flags, contents($step)) for qw(object link);
  my ($mode, $links) = (stat "$step/object")[2, 3] or die "stat $step/object: $!";
  ($mode & 07777) == 0444 && $links == 2 or die "$step/object has mode $mode and $links links";
}

sub expect_names {
  my ($path, @expected) = @_;
  opendir(my $listing, $path) or die "opendir $path: $!";
  my @found = sort grep !/^\.\.?$/, readdir $listing;
  "@found" eq "@{[sort @expected]}" or die "$path holds @found";
}

sub make_step {
  my $step = shift;
  mkdir $step or die "mkdir $step: $!";
  sysopen(my $file, "$step/new", O_WRONLY | O_CREAT | O_EXCL, 0666) or die "create $step/new: $!";
  put($file, contents($step));
  chmod 0600, $file or die "fchmod $step/new: $!";
  close $file or die "close $step/new: $!";
  chmod 0444, "$step/new" or die "chmod $step/new: $!";
  rename "$step/new", "$step/object" or die "rename $step/new: $!";
  link "$step/object", "$step/link" or die "link $step/object: $!";
}

sub remove_step {
  my $step = shift;
  unlink "$step/$_" or die "unlink $step/$_: $!" for qw(object link);
  rmdir $step or die "rmdir $step: $!";
}

chdir $directory or die "chdir: $!";
open(my $done, ">>", $tally) or die "tally: $!";
open(my $log, ">>", "log") or die "open log: $!";
my @kept;
my $steps = 0;
until (-e $stop) {
  make_step(++$steps);
  push @kept, $steps;
  # O_DIRECT reads from the server, whatever the client has cached.
  expect_step($kept[rand @kept], $steps % 2 ? O_DIRECT : 0);
  remove_step(shift @kept) if @kept > $KEPT_STEPS;
  set_lock($log, F_WRLCK);
  put($log, "$steps\n");
  set_lock($log, F_UNLCK);
  put($done, ".");
}
close $log or die "close log: $!";

chdir $local_directory or die "chdir: $!";
expect_names(".", "log", @kept);
expect_file("log", 0, join "", map "$_\n", 1 .. $steps);
for my $step (@kept) {
  expect_names($step, qw(object link));
  expect_step($step, 0);
}
