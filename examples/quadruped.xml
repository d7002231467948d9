<mujoco model="quadruped">
  <!-- A 10 kg robot with three joints a leg. Only its feet collide, which keeps the steps cheap. -->
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" iterations="8"/>

  <default>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.25 0.28 0.32 1"/>
    <joint axis="0 1 0" damping="0.1" armature="0.01"/>
    <!-- PD control: each actuator pulls its joint towards a target angle, within a torque limit. -->
    <position kp="30" kv="0.8" forcerange="-24 24"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.7 0.7"/>
      <geom type="sphere" size="0.04" mass="0.5"/>
    </default>
    <default class="thigh">
      <joint range="-0.6 2.2"/>
      <geom size="0.022" fromto="0 0 0 0 0 -0.2" mass="0.6"/>
    </default>
    <default class="shin">
      <joint range="-2.6 -0.6"/>
      <geom size="0.013" fromto="0 0 0 0 0 -0.2" mass="0.15"/>
    </default>
    <default class="foot">
      <geom type="sphere" size="0.022" pos="0 0 -0.2" mass="0.05" contype="1" priority="1" friction="0.9"/>
    </default>
  </default>

  <worldbody>
    <light pos="0 0 3" directional="true"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" rgba="0.8 0.8 0.78 1"/>
    <body name="torso" pos="0 0 0.32">
      <freejoint/>
      <camera name="track" mode="trackcom" pos="0 -1.4 0.4" xyaxes="1 0 0 0 0.3 1"/>
      <geom type="box" size="0.2 0.07 0.045" mass="4.8" rgba="0.85 0.45 0.15 1"/>
      <body name="front_left_hip" pos="0.18 0.1 0" childclass="hip">
        <joint name="front_left_hip"/>
        <geom/>
        <body name="front_left_thigh" childclass="thigh">
          <joint name="front_left_thigh"/>
          <geom/>
          <body name="front_left_shin" pos="0 0 -0.2" childclass="shin">
            <joint name="front_left_knee"/>
            <geom/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.18 -0.1 0" childclass="hip">
        <joint name="front_right_hip"/>
        <geom/>
        <body name="front_right_thigh" childclass="thigh">
          <joint name="front_right_thigh"/>
          <geom/>
          <body name="front_right_shin" pos="0 0 -0.2" childclass="shin">
            <joint name="front_right_knee"/>
            <geom/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.18 0.1 0" childclass="hip">
        <joint name="rear_left_hip"/>
        <geom/>
        <body name="rear_left_thigh" childclass="thigh">
          <joint name="rear_left_thigh"/>
          <geom/>
          <body name="rear_left_shin" pos="0 0 -0.2" childclass="shin">
            <joint name="rear_left_knee"/>
            <geom/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.18 -0.1 0" childclass="hip">
        <joint name="rear_right_hip"/>
        <geom/>
        <body name="rear_right_thigh" childclass="thigh">
          <joint name="rear_right_thigh"/>
          <geom/>
          <body name="rear_right_shin" pos="0 0 -0.2" childclass="shin">
            <joint name="rear_right_knee"/>
            <geom/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_thigh" joint="front_left_thigh"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_thigh" joint="front_right_thigh"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_thigh" joint="rear_left_thigh"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_thigh" joint="rear_right_thigh"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>
</mujoco>
